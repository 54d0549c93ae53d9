"""Where a text table's data starts. Only evidence leaves a row out; with too little, the user is asked."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise, permutations
from typing import Literal, NamedTuple

from suites.inputs.traces.cells import ERROR, NO_VALUE, NUMBER
from suites.inputs.traces.trace import TraceError
from suites.model.traces import Source

SAMPLED = 256  # cells of a row
_MANY = 10  # with fewer rows than this, a first row often stands out by chance
is_value = re.compile(rf"(?i)\s*({NUMBER}|{NO_VALUE}|{ERROR}|(0x)?[0-9a-f]{{8,}})\s*").fullmatch
_is_list = re.compile(r"[\[(]?\s*\d+([\s,;|^]+\d+)*[\])]?").fullmatch
_is_id = re.compile(r"(?i:(\w+[_ ])?ids?(:\w+)?)|[a-zA-Z][a-z]+I[dD]").fullmatch


class Row(NamedTuple):
    line: int
    cells: list[str]
    after: int  # the line after it, since a quoted cell may hold line breaks


def kind(cell: str) -> str:
    """v for a value, c for a code such as A1, w for words, and nothing for a missing cell."""
    if re.fullmatch(f"(?i)|{NO_VALUE}", cell):
        return ""
    if is_value(cell) or _is_list(cell):
        return "v"
    return "c" if re.search(r"\d", cell) and not re.search(r"\b[^\W\d]{3,}:? ", cell) else "w"


def usual_width(table: list[Row]) -> int:
    """Later rows win a tie, since titles come first."""
    return Counter(len(row.cells) for row in reversed(table)).most_common(1)[0][0] if table else 0


def _vote(cell: str, column: list[str], seen: set[str]) -> int:
    """1 if `cell` is like the column under it, -1 if it is unlike, and 0 if nothing tells."""
    own, kinds = kind(cell), "".join(map(kind, column))
    if own in ("", "v"):
        return int(own == "v" and ("v" in kinds[len(kinds) // 4 :] or not kinds))
    if re.fullmatch("w{0,3}v+" if own == "c" else "w{0,3}(v|[cv]{2,})", kinds):  # past further headings
        return -1
    if own == "w":
        return int(cell in seen and 2 * kinds.count("v") < len(kinds))
    stems = {re.sub(r"\d", "", other) for other in column if kind(other) == "c"}
    shapes = {(len(c), c.islower()) for c in column if kind(c) == "c" and (len(stems) > 1 or "cv" in kinds)}
    return int(re.sub(r"\d", "", cell) in stems or (len(cell), cell.islower()) in shapes)


def _numbers(row: Row) -> list[int]:
    """A row's first whole numbers, with -1 for anything else."""
    parts = re.findall(r"[^\s,;|]+", " ".join(row.cells[:SAMPLED])[: 16 * SAMPLED])
    return [int(part) if part.isdecimal() and len(part) < 20 else -1 for part in parts]


class Opening(NamedTuple):
    """A table's first rows, which go by their place `i` in it."""

    table: list[Row]
    source: Source
    width: int | None  # of a row of data, unless they differ
    unseen: Callable[[], int]  # counts the file's lines after these rows

    def _may_be_counts(self, i: int, lines: int) -> bool:
        """Whether this many rows may give the size of what follows, as `nodes edges` does above a graph."""
        own, below = ([*map(_numbers, rows)] for rows in (self.table[i : i + lines], self.table[i + lines :]))
        counts = [number for numbers in own for number in numbers]
        stacked = lines == 1 or (len(counts) == lines and any(row[1:] for row in below))  # a count a line
        if len(below) < 2 or not stacked or not 0 < len(counts) <= 4 or min(counts) < 0 or not counts[0]:
            return False
        rows = len(below) + (self.unseen() if 2 * max(counts) >= len(below) else 0)
        sizes = {rows, rows - len(below) + self.table[-1].after - self.table[i + lines - 1].after}
        ids = {number for numbers in below for number in numbers[:2]} or {0}
        leads = counts[0] in sizes and (not i or rows >= _MANY)
        sizes |= set() if self.width else {sum(map(len, below)) // 2}  # METIS lists each edge twice
        loose = rows > 99 or -1 in ids  # a match is no accident in a long table, or above names
        both = any(loose or b >= max(ids) or b == len(ids) for a, b in permutations(counts, 2) if a in sizes)
        # The file may be cut short, or too long to count. Its sizes would still stand out.
        bounds = all(a >= b for numbers in below for a, b in zip(counts[:2], numbers, strict=False))
        above = max(counts) > max(ids) if len(counts) > 1 else counts[0] > 2 * max(ids) and rows > 99
        odd = len(own[0]) < min(widths := set(map(len, below))) or (widths == {1} and len(own[0]) > 1)
        return leads or both or (rows >= _MANY and (odd or (bounds and above and 2 * max(counts) >= rows)))

    def _may_number_columns(self, i: int) -> bool:
        """As 0,1,2 or years do. Data that starts so goes on in small steps, or in even ones."""
        own, *below = map(_numbers, self.table[i:])
        run, firsts = own[own[:1] == [-1] :], [row[:1] for row in below]
        if not (self.width and below and run) or run != list(range(max(run[0], 0), run[0] + len(run))):
            return False
        steps = [b - a for rows in pairwise([own, *below[:2]]) for a, b in zip(*rows, strict=False)]
        goes_on = max(map(abs, steps), default=0) < 10 or steps[: len(own)] == steps[len(own) :]
        chance = run[0] and len(own) < 3 and (len(run) == 1 or (own[0] < 1000 and own[:1] in firsts))
        return not chance and (not goes_on or below[0].count(-1) > own.count(-1))

    def _judge(self, i: int, headed: bool) -> Literal["data", "title", "header", "doubt"]:
        cells, kinds = self.table[i].cells, [kind(cell) for cell in self.table[i].cells[:SAMPLED]]
        below = [row.cells[:SAMPLED] for row in self.table[i + 1 :] if self.width in (None, len(row.cells))]
        below = [row for row in below if row != cells or len(row) == 1 or "v" in kinds]  # as in joined files
        seen = {cell for row in below for cell in row}
        votes = [_vote(cells[j], [row[j] for row in below if row[j:]], seen) for j in range(len(kinds))]
        unlike = [cell for cell, vote in zip(cells, votes, strict=False) if vote < 0]
        worded = "w" in map(kind, unlike)
        if self.width and (len(cells) < self.width or any(cells[self.width :])):
            is_title = worded or ("v" not in kinds and not self.source.lines_are_bags)
            return "title" if is_title and not headed else "doubt"
        if headed:
            return "doubt" if unlike and "v" not in kinds else "data"
        indexed = not cells[0] and all(row[0].isdecimal() for row in below)  # as pandas writes a table
        if indexed and (cells[1:] == list(map(str, range(len(cells) - 1))) or set(kinds) == {"", "w"}):
            return "header"
        if "v" not in kinds and sum(votes) < sum(bool(_is_id(cell)) for cell in cells[:SAMPLED]):
            # One code above numbers may be a mistyped number or, under --remap, a name.
            lone = len(unlike) == 1 and not worded and (self.source.remap or unlike[0][0].isdecimal())
            return "doubt" if lone else "header"
        alike = 2 * sum(votes) >= len("".join(kinds)) or ("v", 1) in zip(kinds, votes, strict=True)
        return "data" if alike and not (unlike or self._may_number_columns(i)) else "doubt"

    def _may_be_title(self, i: int) -> bool:
        """It is set off by a blank line, or is a label, a sentence or padded. The header may follow it."""
        cells, last = self.table[i].cells, self.table[-1].cells
        gaps = [below.line > row.after for row, below in pairwise(self.table[i:])]
        sentence = cells[0].count(" ") > max(1, last[0].count(" ")) and not any(cells[1:])
        padded = cells.count("") > last.count("") or self.width not in (None, len(cells))
        return (any(gaps[:1]) and not all(gaps)) or ": " in f"{cells[0]} " or sentence or padded

    def start(self, names: list[str], i: int) -> tuple[list[str], int]:
        """The header's names and the first row of data. If the user named the header, row `i` follows it."""
        headed, doubts, header = bool(names), list[Row](), list[Row]()
        while i < len(self.table):
            counted = next((lines for lines in (3, 2, 1) if self._may_be_counts(i, lines)), 0)
            verdict, lines = "doubt" if counted else self._judge(i, headed), counted or 1
            if verdict == "data" or (verdict == "doubt" and i + 1 == len(self.table)):
                break
            if verdict == "header":
                names, doubts, header = self.table[i].cells, [], [self.table[i]] * self.source.remap
            doubts += self.table[i : i + lines] * (verdict == "doubt")
            headed |= not self._may_be_title(i) and "v" not in map(kind, self.table[i].cells[:SAMPLED])
            i += lines
        if not doubts:
            return names, i
        starts = [doubts[0], self.table[min(i, len(self.table) - 1)], *doubts[1:][-3:], *header]
        (line, shown), *others = ((row.line, ", ".join(row.cells[:20])[:40]) for row in starts)
        raise TraceError(
            f"line {line} ({shown!r}) may be data or a heading, such as names, units or counts. "
            f"If it is data, use --data-from {line}; if not, use "
            + ", or ".join(f"--data-from {line} to start at {shown!r}" for line, shown in others)
        )
