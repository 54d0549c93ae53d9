"""Working out a text table's separator, header and first row from its opening lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from suites.inputs.traces.columns import fold
from suites.inputs.traces.trace import TraceError
from suites.inputs.traces.values import HASH, NO_VALUE, NUMBER

# Ties go to the first: commas also mark decimals, and spaces pad any other separator.
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")
_COMMENT = re.compile(r"\s*([#%]+(\s|$)|%%|```|sep=.$)")  # but #tag and #N/A are cells

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # one per column; empty without a header
    first_line: int  # where the data starts, from 1


def rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Each row that holds anything, with its line number."""
    lines = ("" if _COMMENT.match(line) else line for line in lines)
    if separator == "::":
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    elif separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise TraceError(f"line {line}: broken quoting or a truncated file ({error})") from error


def _split(head: list[str], separator: str) -> list[Row]:
    with suppress(TraceError):
        return list(rows(head, separator))
    # Line by line, because a title or a wrong separator may leave a quote open.
    found: list[Row] = []
    for number, line in enumerate(head, 1):
        with suppress(TraceError):
            found.extend(rows([line], separator, number))
    return found


def _is_value(cell: str) -> bool:
    cell = cell.strip()
    return bool(
        NUMBER.fullmatch(cell) or NO_VALUE.fullmatch(cell) or (len(cell) >= 8 and HASH.fullmatch(cell))
    )


def _width(table: list[Row]) -> int:
    """The usual number of cells. Later rows win a tie, since titles come first."""
    counts = Counter(len(cells) for _, cells in reversed(table))
    return counts.most_common(1)[0][0] if counts else 0


def _fit(table: list[Row]) -> tuple[bool, bool]:
    """Whether a separator splits most rows alike, and whether that sets values free."""
    width = _width(table)
    alike = [cells for _, cells in table if len(cells) == width]
    splits = width > 1 and 2 * len(alike) >= len(table)
    return splits, splits and 2 * sum(any(map(_is_value, cells)) for cells in alike) >= len(alike)


def _named_header(head: list[str], separator: str, wanted: list[str]) -> Row | None:
    """The first line with every wanted name. Edge lists keep theirs in a comment."""
    for number, cells in _split([line.lstrip("#% ") for line in head], separator):
        if {fold(name) for name in wanted} <= {fold(cell) for cell in cells}:
            return number, cells
    return None


def _first_data_row(table: list[Row]) -> int:
    width = _width(table)
    valued = [any(map(_is_value, cells)) for _, cells in table]
    if 2 * sum(valued) < len(table):  # all text: nothing tells a header from data
        return next(i for i, (_, cells) in enumerate(table) if len(cells) == width)
    # A first row of the wrong width is still data, to be refused, if it holds nothing but values.
    return next(
        (
            i
            for i, (_, cells) in enumerate(table)
            if (valued[i] and len(cells) == width) or all(map(_is_value, cells))
        ),
        0,
    )


def _layout(separator: str, names: list[str], first_line: int, table: list[Row]) -> Layout:
    """A separator at the end of every line makes no column."""
    names = [name.strip() for name in names]
    data = [cells for number, cells in table if number >= first_line]
    if len(names) == 2 and not names[1] and not any("".join(cells[1:]).strip() for cells in data):
        names.pop()
    return Layout(separator, names, first_line)


def detect(head: list[str], wanted: list[str]) -> Layout:
    """`wanted` are the column names that the user gave."""
    tables = {separator: _split(head, separator) for separator in _SEPARATORS}
    ranked = sorted(_SEPARATORS, key=lambda separator: _fit(tables[separator]), reverse=True)
    for separator in ranked if wanted else ():
        if header := _named_header(head, separator, wanted):
            return _layout(separator, header[1], header[0] + 1, tables[separator])
    separator, table = ranked[0], tables[ranked[0]]
    if not table:
        raise TraceError("the file holds no rows")
    start = _first_data_row(table)
    names = [""] * _width(table)
    above = table[start - 1][1] if start else []
    if len(above) == len(names) and all(name.strip() for name in above[1:-1]):
        names = above
    return _layout(separator, names, table[start][0], table)
