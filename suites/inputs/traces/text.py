"""CSV, TSV and other delimited text, a block at a time."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from suites.inputs.traces import arrays, columns, layout, tables
from suites.inputs.traces.layout import Layout
from suites.inputs.traces.tables import Batch
from suites.inputs.traces.trace import Raw, TraceError
from suites.model.traces import Source

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BLOCK, _MAX_LINE, _COUNTED = 2**20, 2**24, 2**25  # characters


def opened(path: Path) -> TextIO:
    binary = io.BufferedReader(pa.input_stream(path.open("rb"), CODECS.get(path.suffix.lower())))
    # Given three bytes, it goes by the byte-order mark alone.
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(3)[:3]), errors="backslashreplace")


def _block(stream: TextIO, line: int) -> str:
    """Whole lines, of which the first has the number `line`."""
    block = stream.read(_BLOCK) + (rest := stream.readline(_MAX_LINE))
    if "\0" in block:
        line += block.count("\n", 0, block.index("\0"))
        advice = "if it holds bare tokens, name it .bin and give their type with --trace-dtype"
        raise TraceError(f"line {line} has NUL bytes, so it is not text; {advice}")
    if len(rest) == _MAX_LINE:
        line += block.count("\n")
        raise TraceError(f"line {line} is over the limit of {_MAX_LINE:,} characters; break it up")
    return block


def _no_data(lines: pa.Array, separator: str) -> np.ndarray:
    """Which entries hold a comment or a blank row."""
    pattern = rf'(?m)^({layout.COMMENT}|[\s\pZ{separator}]*$|([\s{separator}]*"")+[\s{separator}]*$)'
    return np.asarray(pc.match_substring_regex(lines, pattern))


def _regular(block: str, line: int, found: Layout, chosen: dict[str, int]) -> Batch | None:
    """The chosen columns, if each line is one whole row, as Arrow's fast reader needs."""
    separator, body = found.separator, block.removesuffix("\n")
    padded = '"' in body and f'{separator} "' in body  # Arrow would keep such quotes
    if separator in (" ", "::") or padded or body[body.rfind("\n") + 1 :].count('"') % 2:
        return None
    names = list(map(str, range(len(found.names))))
    types = {str(position): pa.string() for position in chosen.values()}
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(encoded := f"{body}\n".encode()),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(encoded), column_names=names),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")):
        return None
    cells = {role: table[str(position)].combine_chunks() for role, position in chosen.items()}
    blank = not pc.min(pc.binary_length(pc.utf8_trim_whitespace(cells["index"]))).as_py()
    if (blank or any(mark in body for mark in "#%`=")) and _no_data(pa.array([body]), separator)[0]:
        return None
    return cells | {"line": pa.array(np.arange(line, line + len(table), dtype=np.uint32))}


def _rows(block: str, stream: TextIO, separator: str, line: int) -> tuple[pa.Array, np.ndarray, int]:
    """Any block's rows as lists of cells, their line numbers, and the line after them."""
    lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
    after = line + len(lines)
    if '"' not in block:
        lines = lines.take(kept := np.flatnonzero(~_no_data(lines, separator)))
        if separator == " ":
            return pc.ascii_split_whitespace(pc.utf8_trim_whitespace(lines)), kept + line, after
        return pc.split_pattern(lines, separator), kept + line, after
    starts, cells = [], []
    for row in layout.rows(chain(io.StringIO(block), stream), separator, line):
        starts.append(row.line)
        cells.append(row.cells)
        if row.after >= after:  # a quoted cell may run past the block
            after = row.after
            break
    return pa.array(cells, pa.list_(pa.string())), np.array(starts, int), after


def _from_column(rows: pa.Array, first: int) -> pa.Array:
    starts = np.repeat(np.asarray(rows.offsets)[:-1], tables.lengths(rows))
    return tables.keep_items(rows, np.arange(len(starts)) - starts >= first)


def _bags(block: str, stream: TextIO, found: Layout, first: int, separator: str | None) -> Iterator[Batch]:
    line = found.first_line
    while block := block or _block(stream, line):
        rows, numbers, line = _rows(block, stream, found.separator, line)
        bags, block = _from_column(rows, first), ""
        yield {"index": pc.binary_join(bags, separator) if separator else bags, "line": pa.array(numbers)}


def _batches(opening: str, stream: TextIO, found: Layout, chosen: dict[str, int]) -> Iterator[Batch]:
    """A row may differ from the header by a separator at the end of the line, and nothing else."""
    line, width = found.first_line, len(found.names)
    least = width - (bool(found.names[0]) and not found.names[-1] and width - 1 not in chosen.values())
    while block := opening or _block(stream, line):
        opening = ""
        if batch := _regular(block, line, found, chosen):
            line += len(batch["line"])
            yield batch
            continue
        rows, numbers, line = _rows(block, stream, found.separator, line)
        sizes = tables.lengths(rows)
        wrong = sizes < least
        if (sizes > width).any():
            wrong |= tables.lengths(_from_column(rows, width)) > 0
        good = int(wrong.argmax()) if wrong.any() else len(rows)
        starts = np.asarray(rows.offsets)[:good]  # the rows before a wrong one may be all that the run needs
        cells = {role: rows.values.take(starts + position) for role, position in chosen.items()}
        yield cells | {"line": pa.array(numbers[:good], pa.uint32())}
        if good < len(rows):
            guess = "is the file truncated?" if sizes[good] < least else "is a separator unquoted?"
            if (bad := numbers[good]) == found.first_line:
                guess = f"if it is no data, use --data-from {bad + 1}; if it is a bag, use --index-column 0:"
            raise TraceError(f"line {bad} has {sizes[good]} columns, not {width}; {found.ragged or guess}")


def read(path: Path, source: Source, limit: int) -> Raw:
    csv.field_size_limit(_MAX_LINE)  # a quoted cell may hold a long list
    wanted, heading = source.columns.get("index", ""), ""
    lines: list[str] = []
    with opened(path) as stream, opened(path) as again:
        for _ in range(3):  # a block may be one long line, and only a third tells a table from two rows
            lines += io.StringIO(_block(stream, len(lines) + 1)) if len(lines) <= layout.HEAD else []
        found = layout.detect(lines, source, lambda: again.read(_COUNTED).rstrip().count("\n") + 1)
        opening = "".join(lines[found.first_line - 1 :])
        if wanted.endswith(":") and wanted not in found.names:
            columns.refuse(source, "lines that are bags", "bag_column", "weight_column")
            name = wanted[:-1]
            first = int(name) if name.isdecimal() else columns.find("--index-column", name, found.names)
            batches = _bags(opening, stream, found, first, source.list_separator)
        elif found.two_rows:
            return arrays.interpret({"indices": np.array(found.two_rows)}, source, limit)
        elif found.ragged and not wanted:
            raise TraceError(f"its lines differ in length; {found.ragged}")
        else:
            chosen = columns.choose(source.columns, found.names, ". If each line is a bag, give 0:")
            batches, heading = _batches(opening, stream, found, chosen), found.names[chosen["index"]]
        raw = tables.gather(batches, source, limit)
    first_row = found.first_line if raw.lines is None else raw.lines[0]
    raw.notes.append(f"column {heading[:40]!r}, " * bool(heading) + f"data from line {first_row}")
    return raw
