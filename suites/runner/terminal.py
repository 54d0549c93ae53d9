"""Printing. Whatever a user named is shown as text, never read as markup or escape codes."""

import sys
from types import TracebackType

from rich import progress
from rich.console import Console
from rich.table import Column

from suites.selection import Race


def plain(text: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def console(stderr: bool = False) -> Console:
    wide = None if (sys.stderr if stderr else sys.stdout).isatty() else 140
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=wide)


def say(text: object = "") -> None:
    print(plain(text), flush=True)


def note(text: object) -> None:
    print(plain(text), file=sys.stderr, flush=True)


class Progress:
    """A bar on a terminal, else a line per case. It redraws only between cases, to leave the cores alone."""

    def __init__(self, total: int, done: int) -> None:
        self._total, self._started = total, done
        name = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._bar = progress.Progress(
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=name),
            console=console(stderr=True),
            auto_refresh=False,
            transient=True,
            expand=True,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("starting workers", total=total, completed=done)

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def start(self, race: Race) -> None:
        self._started += 1
        if self._bar.disable:
            note(f"[{self._started}/{self._total}] {race.case.id}")
        self._bar.update(self._task, description=plain(race.case.id), refresh=True)

    def advance(self) -> None:
        self._bar.advance(self._task)
