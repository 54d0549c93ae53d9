"""Working out a text table's separator, header and first row from its opening lines."""

import csv
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress, pairwise, takewhile, zip_longest
from typing import NamedTuple

from suites.inputs.traces.cells import ERROR, NO_PAIRS, NO_VALUE, NUMBER, PAIR
from suites.inputs.traces.columns import fold
from suites.inputs.traces.trace import TraceError
from suites.model.traces import Source

COMMENT = r"\s*([#%]+(\s|$)|%%|```|sep=.$)"  # but #tag and #N/A are cells
# Ties go to the first: commas also mark decimals, and spaces pad any other separator.
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")
_is_comment = re.compile(COMMENT).match
_is_value = re.compile(rf"(?i)\s*({NUMBER}|{NO_VALUE}|{ERROR}|(0x)?[0-9a-f]{{8,}})\s*").fullmatch
_is_list = re.compile(r"\s*[\[(]?\s*\d+([\s,;|^]+\d+)*[\])]?\s*").fullmatch
_is_libsvm = re.compile(rf"[-+\d.,]*( +qid:\d+)?( +(?!\d\d:[0-5]\d\b){PAIR})+\s*(#.*\s*)?").fullmatch
_is_name = re.compile(
    r"(?i:(\w+[_ ])?(id|user|item|token|word|tag|name|source|target)s?)|[a-z]+I[dD]"
).fullmatch
_SAMPLED = 256  # cells of a row


class Row(NamedTuple):
    line: int
    cells: list[str]
    after: int  # the line after it, since a quoted cell may hold line breaks


class Layout(NamedTuple):
    separator: str
    names: list[str]  # one per column; empty without a header
    first_line: int  # where the data starts, from 1
    ragged: str  # advice, if the lines look like bags
    notes: list[str]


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


def _split(head: list[str], separator: str) -> list[Row]:
    """Passes over a line that leaves a quote open, as a title or the wrong separator may."""
    found, line = [], 1
    while line <= len(head):
        with suppress(TraceError):
            for row in rows(head[line - 1 :], separator, line):
                found.append(row)
                line = row.after
            break
        line += 1
    return found


def _kind(cell: str) -> str:
    """v for a value, c for a code such as A1, w for words, and a space for an empty cell."""
    if _is_value(cell) or _is_list(cell):
        return "v"
    if re.search(r"\d", cell) and not re.search(r"\b[^\W\d]{3,}:? ", cell):
        return "c"
    return "w" if cell.strip() else " "


def _width(table: list[Row]) -> int:
    """The usual number of cells. Later rows win a tie, since titles come first."""
    return Counter(len(row.cells) for row in reversed(table)).most_common(1)[0][0] if table else 0


def _fit(table: list[Row], bags: bool) -> tuple[bool, float]:
    """Whether a separator splits most rows alike (or any, if they are bags), and whether it frees values."""
    width, valued = _width(table), [[bool(_is_value(c)) for c in row.cells[:_SAMPLED]] for row in table]
    alike = [any(flags) for flags, row in zip(valued, table, strict=True) if len(row.cells) == width]
    if not bags and width > 1 and 2 * len(alike) >= len(table):
        return True, 2 * sum(alike) >= len(alike)
    share = sum(map(sum, valued)) / max(1, sum(map(len, valued)))
    return bags and any(len(row) > 1 for row in valued), share if share > 0.5 else 0


def _header(table: list[Row], source: Source, bags: bool) -> tuple[list[str], int]:
    """The names, if there are any, and the first row of data. Only rows unlike the data are left out."""
    lines, cells, _ = zip(*table, strict=True)
    kinds, width = ["".join(map(_kind, row[:_SAMPLED])) for row in cells], _width(table)
    columns = ["".join(column) for column in zip_longest(*kinds, fillvalue=" ")]
    numeric = [0 < 2 * c.count("v") >= len(c) - c.count(" ") for c in columns]
    coded = [bool(re.fullmatch("[w ]+(v|c *[cv])[cv ]*", column)) for column in columns]
    gap = [below.line > row.after for row, below in pairwise(table)] + [False]

    def unlike(i: int) -> bool:  # a name above numbers, or a word above codes
        row = kinds[i]
        return any(k in "cw" and (numeric[j] or (coded[j] and "c" not in row)) for j, k in enumerate(row))

    def whole(i: int) -> bool:  # no title, even one padded with separators
        filled = width == 1 or bool(kinds[i][1:].strip())
        return set(kinds[i]) == {"v"} or (len(cells[i]) == width and ("v" in kinds[i] or filled))

    first = next(filter(whole, range(len(table))), 0)
    labels = list(takewhile(lambda i: "v" not in kinds[i] and unlike(i), range(first, len(table))))
    by_pandas = cells[first] == ["", *map(str, range(width - 1))] and " " not in columns[0][first + 1 :]
    if not labels and (by_pandas or ("v" not in kinds[first] and any(map(_is_name, cells[first])))):
        return cells[first], first + 1
    if not labels:
        short = [len(cells[i]) != width and "v" not in kinds[i] and not bags for i in range(first)]
        return [""] * width, max((i + 1 for i in range(first) if short[i] or gap[i] or unlike(i)), default=0)
    column = source.columns.get("index", "0").rstrip(":")
    chosen = [{str(j): cell.strip() for j, cell in enumerate(cells[i])}.get(column, "") for i in labels]
    while len(labels) > 1:  # pass the titles
        i = labels[0]
        phrase = ": " in f"{cells[i][0]} " or (width == 1 and len(cells[i][0].split()) > 2)
        two_rows = (
            len(labels) == 2
            and sum(numeric) > 1
            and not (source.remap and chosen[-1])
            and "c" not in kinds[i + 1]
        )
        if not (phrase or two_rows or (gap[i] and not all(gap[i:-1])) or " " in kinds[i][1:-1]):
            break
        labels.pop(0)
    top, *more = labels
    if "w" in kinds[top]:  # words above codes are a header, and the codes are data
        doubts = [i for i in more if "c" not in kinds[i]][:1]
    else:
        mixed = all("c" in c[top + 1 :] for c in compress(columns, numeric))
        doubts = [top] * (mixed or bool(more))
    for i in doubts:
        raise TraceError(
            f"line {lines[i]} may be data or a header. If line {lines[top]} is the header, use "
            f"--index-column {shlex.quote(chosen[top - first] + ':' * bags)}; "
            "if another is, give the name there; if none is, add one"
        )
    return cells[top], top + 1


def _advice_for_bags(data: list[list[str]]) -> str:
    """Lines of several lengths that hold one kind of thing."""
    sizes = Counter(sum(bool(cell.strip()) for cell in row) for row in data if row[0].strip())
    others = len(data) - max(Counter(map(len, data)).values(), default=0)
    kinds = {_kind(cell) == "v" for row in data for cell in row[1:_SAMPLED] if cell.strip()}
    if len(sizes) < 2 or len(kinds) > 1 or not (others > 1 or 3 * others >= len(data)):
        return ""
    if len({row[0] for row in data}) == len(data):
        return (
            "if each is a key and then its bag, use --index-column 1: (or 0: if the first cell is an id too)"
        )
    return "if each is a bag, use --index-column 0: (or 1: if the first cell is a key, such as a user)"


def _named_header(head: list[str], separators: list[str], source: Source) -> tuple[str, Row] | None:
    """The first line with every name that the user gave. Edge lists keep theirs in a comment."""
    wanted = {fold(name).rstrip(":") for name in source.columns.values() if not name.rstrip(":").isdecimal()}
    for separator in separators if wanted else ():
        for row in _split([line.lstrip("#% ") for line in head], separator):
            if wanted <= {fold(cell).rstrip(":") for cell in row.cells}:
                return separator, row
    return None


def detect(head: list[str], source: Source) -> Layout:
    if 2 * sum(bool(_is_libsvm(line)) for line in head) >= sum(line[0] not in "#\n" for line in head) > 0:
        raise TraceError(NO_PAIRS)
    bags = source.columns.get("index", "").endswith(":")
    tables = {separator: _split(head, separator) for separator in _SEPARATORS}
    inner = None if '"' in "".join(head) else source.list_separator  # only quotes let it split lines too
    ranked = sorted(tables, key=lambda s: (s != inner, _fit(tables[s], bags)), reverse=True)
    named = _named_header(head, ranked, source)
    if not (table := tables[separator := named[0] if named else ranked[0]]):
        raise TraceError("the file holds no rows")
    if named:
        names, start = named[1].cells, sum(row.line <= named[1].line for row in table)
    else:
        names, start = _header(table, source, bags)
    names, data = [name.strip() for name in names], [row.cells for row in table[start:]]
    if len(names) == 2 and not names[1] and not any("".join(cells[1:]).strip() for cells in data):
        names.pop()  # a separator at the end of every line makes no column
    unsure = not any(names) and not bags and all(_kind(cell) != "v" for row in data[:1] for cell in row)
    notes = ["no header assumed; if there is one, give --index-column its name"] * unsure
    first_line = named[1].after if named else table[start - 1].after if any(names) else table[start].line
    return Layout(separator, names, first_line, _advice_for_bags(data), notes)
