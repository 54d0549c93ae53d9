"""The way to rows that are not on show: other filters, another run, or the command that measures them."""

import shlex
from collections.abc import Callable

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.catalog import Run
from dashboard.filters import KEYS
from dashboard.views.common import View
from suites.results import MEASURED, commands

_OF_THE_RIVALS, _OF_THE_MACHINE = ("--plugin", "--peers"), ("--device", "--threads", "--allocator")


def run_link(run: Run, **changes: str) -> Cell:
    """Opens this page on another run."""
    return Cell(run.name, goto={"run": run.key, **changes})


def run_command(like: Run, *flags: str) -> str:
    """A run with `flags` and the rivals of `like`, and with its settings unless it is of another machine."""
    try:
        stored = shlex.split(words.plain(next(iter(like.outline()["command"]), "")))
    except ValueError:
        stored = []
    carried = _OF_THE_RIVALS + _OF_THE_MACHINE * (not like.is_reference)
    kept = dict.fromkeys([*flags, *(word for word in stored if word.partition("=")[0] in carried)])
    return f"python -m suites.run {shlex.join(map(words.plain, kept))}"


def offer(page: Canvas, command: str) -> None:
    """For a command that came from a stored run, whose files may be elsewhere."""
    page.command(command)
    page.warn(commands.missing_files(command.partition("\n")[0]))


def other_run_with(view: View, wanted: Callable[[pd.DataFrame], pd.Series]) -> Run | None:
    """The first that has a measured row that is `wanted`, which is given the run's outline."""
    for run in view.catalog.distinct:
        if run != view.run and (wanted(rows := run.outline()) & rows["status"].isin(MEASURED)).any():
            return run
    return None


def explain_absence(
    page: Canvas, view: View, noun: str, wanted: Callable[[pd.DataFrame], pd.Series], *flags: str
) -> None:
    """Says why no row on show is `wanted`. A run with `flags` measures some."""
    if hidden := view.run.rows().loc[wanted, "case"].nunique():
        page.answer(f"The filters hide this run's {words.count(hidden, f'{noun} case')}.", clear_filters())
        return
    page.answer(f"This run measured no {noun}.")
    if run := other_run_with(view, wanted):
        page.note("Another run did:", run_link(run, **dict.fromkeys(KEYS, "")))
    page.note("This command does:")
    offer(page, run_command(view.run, *flags))


def clear_filters() -> Cell:
    return Cell("Clear the filters.", goto=dict.fromkeys(KEYS, ""))
