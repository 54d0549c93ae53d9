"""JSON Lines, which is streamed, and a JSON document, which is read whole."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from suites.inputs.traces import arrays, columns, tables, text
from suites.inputs.traces.trace import Raw, TraceError, check_size
from suites.model.traces import Source

MAX_BYTES = 2**28
_TWO_RECORDS = re.compile(r"\s*(\{.*\}|\[.*\]|\d+)[ \t]*\n\s*[^\s,\]]")


def _parse(content: str, line: int = 1) -> Any:
    try:  # pyarrow's reader takes only objects, rounds large ids, and fails on any column of mixed types
        return json.loads(content)
    except json.JSONDecodeError as error:
        line += min(error.lineno - 1, content.rstrip().count("\n"))
        raise TraceError(f"line {line} is not JSON, or is truncated ({error.msg})") from error


def _records(document: Any, source: Source) -> Iterable:
    """The rows of a document: a list of them, perhaps under a key, or an object of columns or of bags."""
    if not isinstance(document, dict) or not document:
        return document if isinstance(document, list | dict) else [document]
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):  # pandas' "split"
        names = list(map(str, document["columns"]))
        return (
            dict(zip(names, row, strict=True)) if isinstance(row, list) else row for row in document["data"]
        )
    first = next(iter(document.values()), None)
    if source.index_column == "0:" or (
        isinstance(first, dict) and source.index_column in first.keys() - document.keys()
    ):
        return document.values()
    inner = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(inner) == 1 and source.index_column not in document:
        return inner[0]
    names = list(document)
    chosen = columns.choose(source.columns, names, ". If each key has a bag, use --index-column 0:")
    cells = [document[names[i]] for i in chosen.values()]
    cells = [list(c.values()) if isinstance(c, dict) else c if isinstance(c, list) else [c] for c in cells]
    if len(set(map(len, cells))) > 1:
        raise TraceError("the chosen columns differ in length")
    blank, keys = dict.fromkeys(names[: max(chosen.values()) + 1]), [names[i] for i in chosen.values()]
    return ({**blank, **dict(zip(keys, row, strict=True))} for row in zip(*cells, strict=True))


def _as_object(row: Any, source: Source) -> dict[str, Any]:
    """A bare list is a bag, unless the flags choose among its places."""
    if isinstance(row, list) and source.columns and not source.lines_are_bags:
        return {str(place): cell for place, cell in enumerate(row)}
    return row if isinstance(row, dict) else {"": row}


def _batches(records: Iterable[tuple[int, Any]], source: Source) -> Iterator[tables.Batch]:
    keys: dict[str, str] = {}
    records, listed = iter(records), set()
    while block := list(islice(records, 256)):
        rows = [_as_object(row, source) for _, row in block]
        batch = {"line": pa.array([line for line, _ in block])} if block[0][0] else {}
        if not keys:
            names = list(dict.fromkeys(chain(*rows)))
            wanted = {} if source.columns == {"index": "0:"} and names == [""] else source.columns
            keys = {role: names[i] for role, i in columns.choose(wanted, names).items()}
            listed = {role for role, key in keys.items() if any(isinstance(r.get(key), list) for r in rows)}
        for role, key in keys.items():
            cells = [row.get(key) for row in rows]
            if role in listed:
                lists = [c if isinstance(c, list) else [] if c is None else [c] for c in cells]
                batch[role] = pa.array([list(map(str, c)) for c in lists], pa.list_(pa.string()))
            else:
                batch[role] = pa.array([None if c is None else str(c) for c in cells], pa.string())
        yield batch


def read(path: Path, source: Source, limit: int) -> Raw:
    with text.opened(path) as stream:
        start = stream.read(2**20) + stream.readline(MAX_BYTES) + stream.readline(MAX_BYTES)
        if _TWO_RECORDS.match(start):
            lines = chain(start.removesuffix("\n").split("\n"), iter(lambda: stream.readline(MAX_BYTES), ""))
            records = ((n, _parse(line, n)) for n, line in enumerate(lines, 1) if line.strip())
            return tables.gather(_batches(records, source), source, limit)
        check_size(path.stat().st_size, MAX_BYTES, "a JSON document, unlike JSON Lines,")
        check_size(len(start := start + stream.read(MAX_BYTES)), MAX_BYTES, "the unpacked JSON document")
    document = _parse(start)
    is_record = isinstance(document, dict) and {".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes))
    keys = document.keys() if isinstance(document, dict) and not is_record else set()
    if "indices" in keys and keys & {"offsets", "lengths"} and not source.columns:
        return arrays.interpret({name: np.array(values) for name, values in document.items()}, source, limit)
    rows = [document] if is_record else _records(document, source)
    return tables.gather(_batches(((0, row) for row in rows), source), source, limit)
