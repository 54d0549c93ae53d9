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

Chosen = dict[str, columns.Route]  # by role
MAX_BYTES = 2**28
_BLOCK = 256  # records; the first block names the columns
_TWO_RECORDS = re.compile(r"\s*(\{.*\}|\[.*\]|\d+)[ \t]*\n\s*[^\s,\]]")


def _parse(content: str, line: int = 1) -> Any:
    try:  # pyarrow's reader takes only objects, rounds large ids, and fails on any column of mixed types
        return json.loads(content)
    except json.JSONDecodeError as error:
        line += min(error.lineno - 1, content.rstrip().count("\n"))
        raise TraceError(f"line {line} is not JSON, or is truncated ({error.msg})") from error


def _as_list(cell: Any) -> Any:
    return cell if isinstance(cell, list) else [cell]


def _routes(value: Any) -> list[columns.Route]:
    objects = (item for item in _as_list(value)[:_BLOCK] if isinstance(item, dict))
    return [(key, *route) for item in objects for key in item for route in [(), *_routes(item[key])]]


def _follow(value: Any, route: columns.Route) -> Any:
    """A field of objects. All that lies in one row's lists becomes one list."""
    if route and isinstance(value, list):
        return [item for inner in value for item in _as_list(_follow(inner, route))]
    return _follow(value.get(route[0]), route[1:]) if route and isinstance(value, dict) else value


def _shape(rows: Any) -> list[int]:
    """Only a list of equally long rows gives two numbers."""
    return [len(_as_list(rows)), *{len(_as_list(row)) for row in _as_list(rows)}]


def _as_object(row: Any, source: Source) -> dict[str, Any]:
    """A bare list is a bag, unless the flags choose among its places."""
    if isinstance(row, list) and source.columns.get("index", "").isdecimal():
        return {str(place): cell for place, cell in enumerate(row)}
    return row if isinstance(row, dict) else {"": row}


def _batches(records: Iterator[tuple[int, Any]], source: Source, chosen: Chosen) -> Iterator[tables.Batch]:
    listed: dict[str, bool] = {}
    while block := list(islice(records, _BLOCK)):
        rows = [_as_object(row, source) for _, row in block]
        chosen = chosen or columns.choose_nested(source, _routes(rows))
        batch = {"line": pa.array([line for line, _ in block])} if block[0][0] else {}
        for role, route in chosen.items():
            cells = [_follow(row, route) for row in rows]
            if listed.setdefault(role, any(isinstance(cell, list) for cell in cells)):
                items: Iterable = ([] if cell is None else _as_list(cell) for cell in cells)
                lists = [["" if item is None else str(item) for item in bag] for bag in items]
                batch[role] = pa.array(lists, pa.list_(pa.string()))
            else:
                batch[role] = pa.array([None if c is None else str(c) for c in cells], pa.string())
        yield batch


def _records(document: dict, source: Source) -> tuple[Iterable, Chosen]:
    """The rows of an object: a list of them under a key, or its bags, or its chosen columns side by side."""
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):  # pandas' "split"
        names = list(map(str, document["columns"]))
        return (dict(zip(names, _as_list(row), strict=True)) for row in document["data"]), {}
    wanted, first = source.columns.get("index", ""), next(iter(document.values()))
    is_key = any(f"{wanted}.".startswith(f"{key}.") for key in document)
    if wanted == "0:" or (isinstance(first, dict) and not is_key and wanted in map(".".join, _routes(first))):
        return document.values(), {}
    inner = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(inner) == 1 and not is_key:
        return inner[0], {}
    routes = [*zip(document), *_routes({key: v for key, v in document.items() if isinstance(v, list)})]
    chosen = columns.choose_nested(source, routes, ". If each key has a bag, use --index-column 0:")
    keys = [route[0] for route in chosen.values()]
    cells = [list(c.values()) if isinstance(c, dict) else _as_list(c) for c in map(document.get, keys)]
    columns.check_edges(source, _shape(document[keys[0]]), keys[0])
    if len(set(map(len, cells))) > 1:
        raise TraceError("the chosen columns differ in length")
    return (dict(zip(keys, row, strict=True)) for row in zip(*cells, strict=True)), chosen


def _gather(records: Iterator[tuple[int, Any]], source: Source, limit: int, chosen: Chosen) -> Raw:
    first = list(islice(records, _BLOCK))
    shape = _shape(rows := [row for _, row in first])
    if columns.is_edges(shape) and len(rows) == 2 and not source.lines_are_bags:
        return arrays.interpret({"indices": np.array(rows)}, source, limit)
    columns.check_edges(source, shape)
    return tables.gather(_batches(chain(first, records), source, chosen), source, limit)


def read(path: Path, source: Source, limit: int) -> Raw:
    with text.opened(path) as stream:
        start = stream.read(2**20) + stream.readline(MAX_BYTES) + stream.readline(MAX_BYTES)
        if _TWO_RECORDS.match(start):
            lines = chain(start.removesuffix("\n").split("\n"), iter(lambda: stream.readline(MAX_BYTES), ""))
            records = ((n, _parse(line, n)) for n, line in enumerate(lines, 1) if line.strip())
            return _gather(records, source, limit, {})
        check_size(path.stat().st_size, MAX_BYTES, "a JSON document, unlike JSON Lines,")
        check_size(len(start := start + stream.read(MAX_BYTES)), MAX_BYTES, "the unpacked JSON document")
    document, wanted = _parse(start), source.columns.get("index", "")
    rows, chosen = _as_list(document or []), Chosen()
    if isinstance(document, dict) and document:
        named = columns.dotted(document, wanted)
        edges = (k for k, v in named.items() if columns.is_edges(_shape(v)))
        is_bags = "indices" in named and named.keys() & {"offsets", "lengths"} and not source.columns
        if is_bags or any(re.fullmatch(rf"{re.escape(key)}(\.\d|:)?", wanted) for key in edges):
            stored = {key: np.array(value) for key, value in named.items() if len(_shape(value)) == 2}
            return arrays.interpret(stored, source, limit)
        if not {".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
            rows, chosen = _records(named, source)
    return _gather(((0, row) for row in rows), source, limit, chosen)
