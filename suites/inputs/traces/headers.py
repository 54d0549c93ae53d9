"""Where a text table's data starts. Only evidence leaves a row out; with too little, the user is asked."""

import re
import shlex
from collections import Counter
from itertools import pairwise, takewhile, zip_longest
from typing import NamedTuple, NoReturn

from suites.inputs.traces.cells import ERROR, NO_VALUE, NUMBER
from suites.inputs.traces.columns import find
from suites.inputs.traces.trace import TraceError
from suites.model.traces import Source

SAMPLED = 256  # cells of a row
is_value = re.compile(rf"(?i)\s*({NUMBER}|{NO_VALUE}|{ERROR}|(0x)?[0-9a-f]{{8,}})\s*").fullmatch
_is_list = re.compile(r"[\[(]?\s*\d+([\s,;|^]+\d+)*[\])]?").fullmatch
_NOUNS = "user|item|token|word|tag|name|source|target|src|dst|sku|product|customer|query|category|genre|label"
_is_noun = re.compile(rf"(?i)(\w+_)?({_NOUNS})s?").fullmatch
_is_id = re.compile(r"(?i:(\w+[_ ])?ids?(:\w+)?)|[a-zA-Z][a-z]+I[dD]").fullmatch
_SURE = 2  # signs that make a row the header; with one, it is in doubt


class Row(NamedTuple):
    line: int
    cells: list[str]
    after: int  # the line after it, since a quoted cell may hold line breaks


def kind(cell: str) -> str:
    """v for a value, c for a code such as A1, w for words, and a space for an empty cell."""
    if is_value(cell) or _is_list(cell):
        return "v"
    if re.search(r"\d", cell) and not re.search(r"\b[^\W\d]{3,}:? ", cell):
        return "c"
    return "w" if cell else " "


def usual_width(table: list[Row]) -> int:
    """Later rows win a tie, since titles come first."""
    return Counter(len(row.cells) for row in reversed(table)).most_common(1)[0][0] if table else 0


def naming(cells: list[str]) -> int:
    """The signs that usual names give. A plain noun could also be an id."""
    return sum(_SURE if _is_id(cell) else bool(_is_noun(cell)) for cell in cells[:SAMPLED])


class Opening:
    """A table's first rows, which go by their place `i` in it."""

    def __init__(self, table: list[Row], source: Source) -> None:
        self.table, self.source, self.width = table, source, usual_width(table)
        self.kinds = ["".join(map(kind, row.cells[:SAMPLED])) for row in table]
        self.fits = [len(row.cells) == self.width or source.lines_are_bags for row in table]
        fitting = (kinds if fits else "" for kinds, fits in zip(self.kinds, self.fits, strict=True))
        self.columns = ["".join(column) for column in zip_longest(*fitting, fillvalue=" ")]
        self.numeric = [
            j for j, c in enumerate(self.columns) if 0 < 2 * c.count("v") >= len(c.replace(" ", ""))
        ]
        gaps = [below.line > row.after for row, below in pairwise(table)]
        self.set_off = [gap and not all(gaps[i:]) for i, gap in enumerate(gaps)] + [False]

    def _above_numbers(self, i: int, codes: bool = True) -> list[int]:
        """The columns where row `i` has a word above numbers, or a code that no other follows."""
        kinds = self.kinds[i].ljust(len(self.columns))
        last = (j for j in self.numeric if codes and kinds[j] == "c" and "c" not in self.columns[j][i + 1 :])
        return [j for j in self.numeric if kinds[j] == "w"] + list(last)

    def _recurs(self, i: int, j: int) -> bool:
        """A header that is repeated whole, as in joined files, does not count."""
        cells = self.table[i].cells
        others = (row.cells for row in self.table[i + 1 :] if row.cells != cells or self.width == 1)
        return any(other[j : j + 1] == [cells[j]] for other in others)

    def _signs(self, i: int) -> int:
        """How much speaks for row `i` as the header."""
        cells, kinds, remap = self.table[i].cells, self.kinds[i], self.source.remap
        if cells == ["", *map(str, range(self.width - 1))] and " " not in self.columns[0][i + 1 :]:
            return _SURE  # as pandas numbers columns
        if not self.fits[i] or "v" in kinds:
            return 0
        signs, above_numbers = 0, self._above_numbers(i)
        for j, k in enumerate(kinds):
            if k == " " or (remap and self._recurs(i, j)):
                continue
            below = self.columns[j][i + 1 :].lstrip("w ")
            if j in above_numbers:  # only --remap lets names stand among numbers
                signs += 1 if remap and "w" in below else _SURE
            signs += naming([cells[j]]) + ("c" not in kinds and "c" in below and "w" not in below)
        # C1 may name a column of numbers and codes, or be one of them.
        return signs or int(any(column[i : i + 2] == "cv" for column in self.columns))

    def _may_be_title(self, i: int) -> bool:
        kinds, cells = self.kinds[i], self.table[i].cells
        if not kinds.strip("v ") or i + 1 == len(self.table):
            return False
        if not self.fits[i] or self.set_off[i] or "v" in kinds:
            return not self.fits[i] or self.set_off[i]
        if ": " in f"{cells[0]} ":
            return True
        if not naming(cells) and naming(self.table[i + 1].cells) and self._signs(i + 1) >= _SURE:
            return True
        if "".join(self.columns[1:]).strip():
            return " " in kinds[1:-1] or not kinds[1:].strip()  # padded with separators
        return len(cells[0].split()) > 2

    def _ask(self, i: int, if_data: int, if_not: int, hint: str = "") -> NoReturn:
        line, cells, _ = self.table[i]
        lines = [row.line for row in self.table] + [self.table[-1].after]
        raise TraceError(
            f"line {line} ({', '.join(cells)[:40]!r}) may be data or a heading. If it is data, use "
            f"--data-from {lines[if_data]}; if not, use --data-from {lines[if_not]}{hint}"
        )

    def _by_name(self, top: int) -> str:
        name = dict(enumerate(self.table[top].cells)).get(self._chosen("index"), "")
        flag = f"--index-column {shlex.quote(name)}"
        return f". If line {self.table[top].line} alone is the header, {flag} says so too" * bool(name)

    def _chosen(self, role: str) -> int:
        column = ({"index": "0"} | self.source.columns).get(role, "")
        return int(column) if column.isdecimal() else -1

    def _past_titles(self, titles: int) -> int:
        """Without a header under it, a title must be unlike the data."""
        spaced = any(" " in row.cells[0] for row in self.table[titles:])
        for i in range(titles):
            cells, valued = self.table[i].cells, "v" in self.kinds[i]
            phrase = bool(self.numeric) and " " in cells[0] and not spaced
            no_bag = not dict(enumerate(cells)).get(self._chosen("bag"), "-")
            if self._above_numbers(i) or (phrase and self.set_off[i]):
                continue
            if not valued and (phrase or no_bag or not self.fits[i]):
                continue
            counts = 0 in (self._chosen("index"), self._chosen("bag")) and not self._recurs(i, 0)
            if phrase or not self.fits[i] or (self.numeric and counts and not valued):
                self._ask(i, i, titles)
            return i
        return titles

    def _past_headings(self, start: int) -> int:
        """The first row that is neither units nor a further header, if such rows are no data."""
        rest = range(start, len(self.table))
        return next((i for i in rest if "c" in self.kinds[i] or not self._signs(i)), start)

    def _adds_nothing(self, i: int, names: list[str]) -> bool:
        source, cells = self.source, dict(enumerate(self.table[i].cells))
        if source.bag_column or source.list_separator or source.lines_are_bags:
            return False
        return not cells.get(find("--index-column", source.columns.get("index", "0"), names))

    def check_under_header(self, names: list[str], start: int, top: int | None = None) -> None:
        """Row `start` may hold units. `top` is the header's row, unless the user named it."""
        if start == len(self.table) or "v" in self.kinds[start]:
            return
        if not (odd := self._above_numbers(start, codes=top is not None)) or self._adds_nothing(start, names):
            return
        among_names = any("w" in self.columns[j][start + 1 :] for j in odd)
        end = self._past_headings(start + 1)
        if top is None:
            if not among_names:
                self._ask(start, start, end)
            return
        no_header = f". If line {self.table[top].line} is data too, use --data-from {self.table[top].line}"
        hint = no_header * (not naming(self.table[top].cells)) + self._by_name(top) * among_names
        self._ask(start, start, end, hint)

    def start(self) -> tuple[list[str], int]:
        """The header's names, if there is one, and the first row of data."""
        titles = len(list(takewhile(self._may_be_title, range(len(self.table)))))
        top = next((i for i in range(titles, -1, -1) if self._signs(i)), None)
        if top is None or (top < titles and (self._signs(top) < _SURE or not self.table[top].cells[-1])):
            return [], self._past_titles(titles)
        if self._signs(top) < _SURE:
            self._ask(top, top, self._past_headings(top + 1), self._by_name(top))
        self.check_under_header(self.table[top].cells, top + 1, top)
        return self.table[top].cells, top + 1

    def notes(self, start: int, headed: bool) -> list[str]:
        """Where ids are names, nothing may tell a heading from data."""
        row, kinds = self.table[start], self.kinds[start]
        if headed and self.source.remap and start and self.kinds[start - 1] == "c":
            line = self.table[start - 1].line
            return [f"line {line} is taken as the header; if it is data, use --data-from {line}"]
        if "v" in kinds or " " in kinds.rstrip() or (headed and not self.numeric):
            return []
        return [f"line {row.line} is taken as data; if it is a heading, use --data-from {row.after}"]
