"""Working out a text table's separator and columns from its opening lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import dropwhile
from typing import NamedTuple

from suites.inputs.traces.cells import NO_PAIRS, PAIR
from suites.inputs.traces.columns import fold
from suites.inputs.traces.headers import SAMPLED, Opening, Row, is_value, kind, usual_width
from suites.inputs.traces.trace import TraceError
from suites.model.traces import Source

COMMENT = r"\s*([#%]+(\s|$)|%%|```|sep=.$)"  # but #tag and #N/A are cells
# Ties go to the first: commas also mark decimals, and spaces pad any other separator.
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")
HEAD = 200  # lines
_is_comment = re.compile(COMMENT).match
_is_libsvm = re.compile(rf"[-+\d.,]*( +qid:\d+)?( +(?!\d\d:[0-5]\d\b){PAIR})+\s*(#.*\s*)?").fullmatch


class Layout(NamedTuple):
    separator: str
    names: list[str]  # one per column; empty without a header
    first_line: int  # where the data starts, from 1
    ragged: str  # advice, if the lines look like bags
    two_rows: list[list[str]]  # the data, if it is two long rows of numbers


def rows(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Each row that holds anything."""
    lines = ("" if _is_comment(line) else line for line in lines)
    if separator == "::":
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    elif separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield Row(line, cells, first_line + reader.line_num)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise TraceError(f"line {line}: broken quoting or a truncated file ({error})") from error


def _split(head: list[str], separator: str, line: int = 1) -> list[Row]:
    """From `line` on. Passes over one that leaves a quote open, as a title or the wrong separator may."""
    found = []
    while line <= len(head):
        with suppress(TraceError):
            for row in rows(head[line - 1 :], separator, line):
                found.append(row._replace(cells=[cell.strip() for cell in row.cells]))
                line = row.after
            break
        line += 1
    return found


def _fit(table: list[Row], bags: bool) -> tuple[bool, float]:
    """Whether a separator splits most rows alike (or any, if they are bags), and whether it frees values."""
    width, valued = usual_width(table), [[bool(is_value(c)) for c in row.cells[:SAMPLED]] for row in table]
    alike = [any(flags) for flags, row in zip(valued, table, strict=True) if len(row.cells) == width]
    if not bags and width > 1 and 2 * len(alike) >= len(table):
        return True, 2 * sum(alike) >= len(alike)
    share = sum(map(sum, valued)) / max(1, sum(map(len, valued)))
    return bags and any(len(row) > 1 for row in valued), share if share > 0.5 else 0


def _are_phrases(table: list[Row]) -> bool:
    """Words alone, in varying numbers or under one heading, are names with spaces in them."""
    width = usual_width(table)
    body = [row.cells for row in dropwhile(lambda row: len(row.cells) != width, table)][1:]
    uneven = bool(table) and (len(table[0].cells) == 1 or len(set(map(len, body))) > 1)
    return uneven and all(kind(c) == "w" for cells in body for c in cells[:SAMPLED])


def _advice_for_bags(data: list[list[str]]) -> str:
    """Lines of several lengths that hold one kind of thing."""
    sizes = {sum(map(bool, row)) for row in data if row[0]}
    others = len(data) - max(Counter(map(len, data)).values(), default=0)
    kinds = {kind(cell) == "v" for row in data for cell in row[1:SAMPLED] if kind(cell)}
    if len(sizes) < 2 or len(kinds) > 1 or not (others > 1 or 3 * others >= len(data)):
        return ""
    if len({row[0] for row in data}) == len(data):
        return "if each is a key and its bag, use --index-column 1: (or 0: if the first cell is an id too)"
    return "if each is a bag, use --index-column 0: (or 1: if the first cell is a key, such as a user)"


def _named_header(head: list[str], separators: list[str], source: Source) -> tuple[str, Row | None]:
    """The first line with every name that the user gave. Edge lists keep theirs in a comment."""
    wanted = {fold(name).rstrip(":") for name in source.columns.values() if not name.rstrip(":").isdecimal()}
    for separator in separators if wanted else ():
        for row in _split([line.lstrip("#% ") for line in head], separator):
            if wanted <= {fold(cell).rstrip(":") for cell in row.cells}:
                one_column = separator == " " and len(row.cells) == 1 and not source.lines_are_bags
                return "\t" if one_column else separator, row
    return separators[0], None


def detect(lines: list[str], source: Source, count_lines: Callable[[], int]) -> Layout:
    given, bags = source.data_from, source.lines_are_bags
    head = lines[: HEAD + (given or 0)]
    if 2 * sum(bool(_is_libsvm(line)) for line in head) >= sum(line[0] not in "#\n" for line in head) > 0:
        raise TraceError(NO_PAIRS)
    tables = {separator: _split(head, separator, given or 1) for separator in _SEPARATORS}
    spaced = tables[" "] if source.columns or not given else _split(head, " ")  # with its heading
    if source.columns in ({}, {"index": "0"}) and _are_phrases(spaced):
        del tables[" "]
    inner = None if '"' in "".join(head) else source.list_separator  # only quotes let it split lines too
    ranked = sorted(tables, key=lambda s: (s != inner, _fit(tables[s], bags)), reverse=True)
    separator, header = _named_header(head[: given - 1] if given else head, ranked, source)
    if not (table := tables[separator]) and given:
        raise TraceError(f"--data-from {given} is past the file's end, or past its first 2^20 characters")
    names, start = (header.cells, sum(row.line < header.after for row in table)) if header else ([], 0)
    if not given:
        body = [row.cells for row in table[min(len(table) // 3, 20) :]]  # below any heading
        ragged = _advice_for_bags(body) or (bags and (len(table) < 4 or len(set(map(len, body))) > 1))
        unseen = cache(lambda: count_lines() - table[-1].after + 1 if len(lines) > len(head) else 0)
        width = None if ragged else usual_width(table[max(start - 1, 0) :])
        names, start = Opening(table, source, width, unseen).start(names, start)
    if not (data := [row.cells for row in table[start:]]):
        raise TraceError("it holds no lookups")
    two_rows = len(data) == 2 and len(data[0]) == len(data[1]) > 4 and {*source.columns.values()} <= {*"01"}
    two_rows = two_rows and not any(names[1:]) and all(kind(cell) == "v" for cell in data[0][:SAMPLED])
    names = list(names) or [""] * usual_width(table[start:])
    if len(names) == 2 and not names[1] and not any(any(row[1:]) for row in data):
        names.pop()  # a separator at the end of every line makes no column
    # From the end of the heading, so that a row with broken quoting is refused rather than passed over.
    first_line = given or (table[start - 1].after if start else header.after if header else table[0].line)
    return Layout(separator, names, first_line, _advice_for_bags(data), data * two_rows)
