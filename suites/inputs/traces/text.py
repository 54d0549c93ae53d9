"""CSV, TSV and other delimited text, a block at a time."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from suites.inputs.traces import columns, layout, tables
from suites.inputs.traces.trace import Raw, TraceError
from suites.model.traces import Source

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_BLOCK, _MAX_LINE = 2**20, 2**24  # characters


def opened(path: Path) -> TextIO:
    binary = io.BufferedReader(pa.input_stream(path.open("rb"), CODECS.get(path.suffix.lower())))
    # Given three bytes, it goes by the byte-order mark alone.
    return io.TextIOWrapper(binary, json.detect_encoding(binary.peek(3)[:3]), errors="backslashreplace")


def _block(stream: TextIO, line: int) -> str:
    """Whole lines, of which the first has the number `line`."""
    block = stream.read(_BLOCK) + (rest := stream.readline(_MAX_LINE))
    if "\0" in block:
        line += block.count("\n", 0, block.index("\0"))
        raise TraceError(f"line {line} has NUL bytes, so it is not text; bare tokens need --trace-dtype")
    if len(rest) == _MAX_LINE:
        line += block.count("\n")
        raise TraceError(f"line {line} is over the limit of {_MAX_LINE:,} characters; break it up")
    return block


def _split(lines: pa.Array, separator: str, quoted: bool) -> pa.Array | None:
    """Each line's cells. None if quotes make that too hard for Arrow, which needs rows of one width."""
    if not quoted or not len(lines):
        if separator == " ":
            return pc.ascii_split_whitespace(pc.utf8_trim_whitespace(lines))
        return pc.split_pattern(lines, separator)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes()
    if separator in (" ", "::") or f'{separator} "'.encode() in text or lines[-1].as_py().count('"') % 2:
        return None
    types = {f"f{i}": pa.string() for i in range(lines[0].as_py().count(separator) + 1)}
    how = arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, autogenerate_column_names=True)
    with suppress(pa.ArrowInvalid):
        options = (
            how,
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(column_types=types),
        )
        table = arrow_csv.read_csv(pa.py_buffer(text + b"\n"), *options)
        if len(table) == len(lines):
            by_row = np.arange(len(table) * table.num_columns).reshape(-1, len(table)).T.ravel()
            cells = pa.concat_arrays([c for column in table.columns for c in column.chunks]).take(by_row)
            return pa.ListArray.from_arrays(np.arange(len(table) + 1) * table.num_columns, cells)
    return None


def _rows(block: str, stream: TextIO, separator: str, line: int) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Each block's rows as lists of cells, with their line numbers."""
    no_data = rf'^({layout.COMMENT}|[\s\pZ{separator}]*$|([\s{separator}]*"")+[\s{separator}]*$)'
    while block := block or _block(stream, line):
        lines = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
        kept = np.flatnonzero(~np.asarray(pc.match_substring_regex(lines, no_data)))
        numbers, after = kept + line, line + len(lines)
        rows = _split(lines if len(kept) == len(lines) else lines.take(kept), separator, '"' in block)
        if rows is None:
            starts, sizes, cells = [], [0], []
            for start, row, line_after in layout.rows(chain(io.StringIO(block), stream), separator, line):
                starts.append(start)
                cells += row
                sizes.append(len(cells))
                if line_after >= after:  # a quoted cell may run past the block
                    after = line_after
                    break
            rows, numbers = (
                pa.ListArray.from_arrays(sizes, pa.array(cells, pa.string())),
                np.array(starts, int),
            )
        yield rows, numbers
        block, line = "", after


def _from_column(rows: pa.Array, first: int) -> pa.Array:
    starts = np.repeat(np.asarray(rows.offsets)[:-1], tables.lengths(rows))
    return tables.keep_items(rows, np.arange(len(starts)) - starts >= first)


def _bags(rows: pa.Array, numbers: np.ndarray, first: int, separator: str | None) -> tables.Batch:
    bags = _from_column(rows, first)
    return {"index": pc.binary_join(bags, separator) if separator else bags, "line": pa.array(numbers)}


def _batches(blocks: Iterable, found: layout.Layout, chosen: dict[str, int]) -> Iterator[tables.Batch]:
    """A row may differ from the header by a separator at the end of the line, and nothing else."""
    width = len(found.names)
    least = width - (bool(found.names[0]) and not found.names[-1] and width - 1 not in chosen.values())
    for rows, numbers in blocks:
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
            if numbers[good] == found.first_line:  # such as a count of the rows
                guess += f" If the line is no data, use --data-from {found.first_line + 1}"
            raise TraceError(
                f"line {numbers[good]} has {sizes[good]} columns, not {width}; {found.ragged or guess}"
            )


def read(path: Path, source: Source, limit: int) -> Raw:
    csv.field_size_limit(_MAX_LINE)  # a quoted cell may hold a long list
    wanted, heading = source.columns.get("index", ""), ""
    batches: Iterator[tables.Batch]
    with opened(path) as stream:
        lines = io.StringIO(_block(stream, 1)).readlines()
        found = layout.detect(lines, source)
        blocks = _rows("".join(lines[found.first_line - 1 :]), stream, found.separator, found.first_line)
        if wanted.endswith(":") and wanted not in found.names:
            columns.refuse(source, "lines that are bags", "bag_column", "weight_column")
            name = wanted[:-1]
            first = int(name) if name.isdecimal() else columns.find("--index-column", name, found.names)
            batches = (_bags(rows, numbers, first, source.list_separator) for rows, numbers in blocks)
        elif found.ragged and not wanted:
            raise TraceError(f"its lines differ in length; {found.ragged}")
        else:
            chosen = columns.choose(
                source.columns, found.names, ". If each line is a bag, add a colon, as in 0:"
            )
            batches, heading = _batches(blocks, found, chosen), found.names[chosen["index"]]
        raw = tables.gather(batches, source, limit)
    first_row = found.first_line if raw.lines is None else raw.lines[0]
    raw.notes += [
        f"column {heading[:40]!r}, " * bool(heading) + f"data from line {first_row}",
        *found.notes,
    ]
    return raw
