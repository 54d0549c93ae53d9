"""CSV, TSV and other delimited text."""

import gzip
import io
from array import array
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from suites.inputs.traces import columns, layout
from suites.inputs.traces.trace import Raw, TraceError, check_size
from suites.model.traces import Source

_HEAD_LINES = 200
_MAX_LINE = 2**17


def _lines(stream: TextIO) -> Iterator[str]:
    size = 0
    for number, line in enumerate(iter(lambda: stream.readline(_MAX_LINE), ""), 1):
        if "\0" in line:
            raise TraceError(f"line {number} has NUL bytes: not a text table, or UTF-16 without its BOM")
        if len(line) == _MAX_LINE:
            raise TraceError(f"line {number} is over {_MAX_LINE:,} characters; put one lookup on each line")
        size += len(line)
        check_size(size, "the unpacked file")
        yield line


def _check_width(number: int, cells: list[str], width: int, least: int) -> None:
    """A row may differ from the header by a separator at the end of the line, and nothing else."""
    if len(cells) < least:
        raise TraceError(f"line {number} has {len(cells)} of {width} columns; is the file truncated?")
    if "".join(cells[width:]).strip():
        raise TraceError(f"line {number} has {len(cells)} columns, not {width}; is a separator unquoted?")


def _read_table(lines: Iterator[str], source: Source, limit: int) -> Raw:
    head = list(islice(lines, _HEAD_LINES))
    found = layout.detect(head, [name for name in source.columns.values() if not name.isdecimal()])
    width = len(found.names)
    chosen = columns.choose(source, found.names)
    least = width - (bool(found.names[0]) and not found.names[-1] and width - 1 not in chosen.values())
    table = layout.rows(chain(head[found.first_line - 1 :], lines), found.separator, found.first_line)

    cells: dict[str, list[str]] = {role: [] for role in chosen}
    numbers = array("q")
    for number, row in islice(table, limit):
        if len(row) != width:
            _check_width(number, row, width, least)
        numbers.append(number)
        for role, position in chosen.items():
            cells[role].append(row[position])
    arrays = {role: np.array(values, object) for role, values in cells.items()}
    heading = f"column {name[:40]!r}, " if (name := found.names[chosen["index"]]) else ""
    return Raw(
        arrays["index"],
        bag_labels=arrays.get("bag"),
        weights=arrays.get("weight"),
        lines=numbers,
        cut_short=next(table, None) is not None,
        notes=[f"{heading}data from line {number}" for number in numbers[:1]],
    )


def read(path: Path, source: Source, limit: int) -> Raw:
    columns.refuse_table(source)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as binary:
        encoding = "utf-16" if binary.peek(2)[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig"
        stream = io.TextIOWrapper(binary, encoding, errors="backslashreplace")
        return _read_table(_lines(stream), source, limit)
