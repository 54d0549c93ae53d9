"""Did a commit change anything? The verdicts are those of `suites.compare`."""

from functools import partial
from pathlib import Path

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.catalog import REFERENCE
from dashboard.figures import lanes
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.filters import Filters
from dashboard.views import history
from dashboard.views.common import Record, View, other_run, records, report_skipped
from suites.model.errors import ComparisonError
from suites.results.comparisons import completed, list_comparisons, read_comparison, summary, unsettled
from suites.results.unpaired import compare_runs

_MOST_LANES = 30
_COLUMNS = (
    "case",
    "impl",
    "verdict",
    "ratio",
    "ratio_low",
    "ratio_high",
    "base_time_s",
    "head_time_s",
    "reason",
)


def show(page: Canvas, view: View) -> None:
    angles = {"Two runs": _two_runs, "Stored comparison": _stored, "History": history.show}
    default = "Stored comparison" if comparisons_in(view.catalog.folder) else None
    for angle in page.each("commits", "Show", list(angles), default, tabs=True):
        angles[angle](page, view)


def _two_runs(page: Canvas, view: View) -> None:
    head = view.run
    others = {key: run for key, run in view.catalog.runs.items() if run != head}
    if not others:
        page.answer("This folder holds one run. Make another, or compare two commits directly:")
        page.command("python -m suites.compare HEAD~1 --preset smoke")
        return
    likeliest = max(
        others.values(),
        key=lambda run: (
            run.workload == head.workload,
            run.setting == head.setting,
            run.started < head.started,
        ),
    )
    labels = {key: run.label for key, run in others.items()}
    base = others[page.choose("base", "Base (the head is the run on show)", labels, likeliest.key)]
    if (before := other_run(page, base)) is not None:
        sides = [f"{run.label}, “{run.subject or 'no subject'}”" for run in (base, head)]
        _verdicts(page, view.filters, compare_runs(before, head.rows()), *sides)


def comparisons_in(folder: Path) -> list[Path]:
    return list_comparisons(folder) + list_comparisons(folder / REFERENCE)


def _stored(page: Canvas, view: View) -> None:
    show_stored(page, view.catalog.folder, view.filters)


def show_stored(page: Canvas, folder: Path, filters: Filters) -> None:
    """Needs no run: a CI job's folder may hold comparisons alone."""
    if not (paths := {words.plain(path.stem): path for path in comparisons_in(folder)}):
        page.answer("No comparison is stored in this folder. This makes one, with paired timings:")
        page.command("python -m suites.compare HEAD~1 --preset smoke")
        return
    path = paths[page.choose("comparison", "Comparison", {name: name for name in paths})]
    try:
        table = completed(read_comparison(path))
    except ComparisonError as error:
        report_skipped(page, [str(error).replace(str(path), path.name)])
        return
    first = table.iloc[0].fillna({"base_subject": "", "head_subject": ""}).fillna("unknown")
    sides = [
        f"{first[f'{side}_label']} ({first[f'{side}_commit'][:9]}), "
        f"{first[f'{side}_device_name']}, torch {first[f'{side}_torch_version']}"
        + (first[f"{side}_subject"] and f", “{first[f'{side}_subject']}”")
        for side in ("base", "head")
    ]
    _verdicts(page, filters, table, *sides)


def _verdicts(page: Canvas, filters: Filters, table: pd.DataFrame, base: str, head: str) -> None:
    notes = table["notes"].iloc[0]
    table = filters.apply(table)
    if table.empty:
        page.answer("No row of this comparison matches the filters.")
        return
    page.answer(summary(table))
    page.note(f"Base: {base}.")
    page.note(f"Head: {head}.")
    for note in notes:
        page.warn(note)
    timed = table[table["ratio"].notna()]
    if not timed.empty:
        change = timed["ratio"].where(timed["ratio"] >= 1, 1 / timed["ratio"])
        ranked = timed.assign(decided=timed["verdict"].isin(["slower", "faster"]), change=change)
        ranked = ranked.sort_values(["regression", "decided", "change"], ascending=False)
        scale = Scale("head's time ÷ base's (×, log scale; right is slower)", words.times, mark=1)
        page.figure(
            "Comparison", partial(lanes.draw, [_lane(row) for row in records(ranked[:_MOST_LANES])], scale)
        )
        cut = (
            f" These are the {_MOST_LANES} largest changes of {len(timed)}."
            if len(timed) > _MOST_LANES
            else ""
        )
        page.note(f"Lines are the intervals behind the verdicts.{cut}")
    if regressions := records(table[table["regression"]]):
        page.heading("Regressions")
        page.table(
            ("Case", "Implementation", "What", "Reason"),
            [
                (row["case"], Cell(row["impl"], kind="impl"), Cell(_what(row), kind="bad"), row["reason"])
                for row in regressions
            ],
        )
    if large := records(unsettled(table)[:_MOST_LANES]):
        page.heading("Large changes that are still inconclusive")
        for row in large:
            page.note(f"{row['impl']} on {row['case']} measured {row['ratio'] - 1:+.0%}.")
            if command := words.plain(row["command"]):
                page.command(command)
    page.rows("Comparison", table, _COLUMNS)


def _what(row: Record) -> str:
    failed = ["slower"] * (row["verdict"] == "slower") + list(row["gates"])
    return ", ".join(name + " (accepted)" * (name in row["accepted"]) for name in failed)


def _lane(row: Record) -> Lane:
    text = f"{_what(row) or row['verdict']}: {words.times(row['ratio'])} the time"
    return Lane(
        row["case"],
        row["impl"],
        row["ratio"],
        text,
        row["ratio_low"],
        row["ratio_high"],
        bad=row["regression"],
    )
