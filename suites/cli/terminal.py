"""Printing. Whatever a user named is shown as text, never read as markup or escape codes."""

import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column


def plain(text: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def console(stderr: bool = False) -> Console:
    wide = None if (sys.stderr if stderr else sys.stdout).isatty() else 140
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=wide)


def say(text: object = "") -> None:
    print(plain(text), flush=True)


def columns(lines: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """The lines, with their cells aligned. The columns that `right` numbers are aligned to the right."""
    lines = [list(map(plain, line)) for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return gap + cell if place in right else cell + gap

    return ["  ".join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines]


def note(text: object) -> None:
    print(plain(text), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal, else a line per case. It redraws only between cases, to leave the cores alone."""
    name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    parts = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), name
    bar = Progress(*parts, console=console(stderr=True), auto_refresh=False, transient=True, expand=True)
    task = bar.add_task("")

    def show(number: int, total: int, case: str) -> None:
        if not sys.stderr.isatty():
            return note(f"[{number}/{total}] {case}")
        bar.start()
        bar.update(task, description=plain(case), completed=number - 1, total=total, refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
