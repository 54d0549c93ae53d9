"""Did a commit change anything? The verdicts are those of `suites.compare`."""

from contextlib import suppress
from datetime import datetime
from functools import partial

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, Origin, case_link, with_links
from dashboard.catalog import Catalog, Run
from dashboard.figures import lanes
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.filters import Filters
from dashboard.views import history
from dashboard.views.common import Record, View, other_run, records, report_skipped
from dashboard.views.elsewhere import offer, run_link
from dashboard.views.run import source_of
from suites.model.errors import ComparisonError
from suites.results.comparisons import read_comparison, summary, unsettled
from suites.results.unpaired import compare_runs

_MOST_LANES = 30
_COMPARE = "python -m suites.compare HEAD~1 --preset smoke"
_NO_BASE = "none"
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
    head, compared_at = view.run, _last_compared(view.catalog)
    latest = max(_related(view.catalog, head), key=lambda run: run.order, default=head)
    if latest.order > head.order and latest != view.catalog.newest:  # which heads every page
        page.warn("A run of later code has some of these cases:", run_link(latest, base=""))
    angles = {"Two runs": _two_runs, "Stored comparison": _stored, "History": history.show}
    stored_is_newest = compared_at and (compared_at > head.started or not default_base(view.catalog, head))
    default = "Stored comparison" if stored_is_newest else "Two runs"
    for angle in page.each("commits", "Show", list(angles), default, tabs=True):
        page.source = source_of(view)
        angles[angle](page, view)


def _last_compared(catalog: Catalog) -> datetime | None:
    for path in catalog.comparisons:
        with suppress(ComparisonError):
            return read_comparison(path)["started_at"].iloc[0]
    return None


def _related(catalog: Catalog, head: Run) -> list[Run]:
    """A reference run is no earlier state of the user's code."""
    return [
        run
        for run in catalog.runs.values()
        if run != head and run.is_reference == head.is_reference and run.cases & head.cases
    ]


def default_base(catalog: Catalog, head: Run) -> Run | None:
    """The older commit that shares the most cases, from the same kind of machine if there is one."""

    def fitness(run: Run) -> tuple[object, ...]:
        return run.machine == head.machine, len(run.cases & head.cases), run.commit != head.commit, run.order

    return max((run for run in _related(catalog, head) if run.order < head.order), key=fitness, default=None)


def _why_no_base(catalog: Catalog, head: Run) -> list[str | Cell]:
    sharing = [run for run in catalog.runs.values() if run != head and run.cases & head.cases]
    if not sharing:
        why = "no other run has any of its cases" if len(catalog.runs) > 1 else "it is the only run"
        return [f"There is nothing to compare this run with: {why}."]
    other = max(sharing, key=lambda run: len(run.cases & head.cases))
    if other.is_reference == head.is_reference:
        why = "is of later code" if other.order > head.order else "is of the same moment"
    else:
        why = "is a reference run, not an earlier state of your code" if other.is_reference else "is yours"
    shared = f"{len(other.cases & head.cases)} of this run's {words.count(len(head.cases), 'case')}"
    return [
        f"No base was picked for you. The run that has {shared} {why}. Pick it as the base:",
        Cell(other.name, goto={"commits": "Two runs", "base": other.key}),
    ]


def _two_runs(page: Canvas, view: View) -> None:
    head, usual = view.run, default_base(view.catalog, view.run)
    options = {} if usual else {_NO_BASE: "None"}
    options |= {key: run.label for key, run in view.catalog.runs.items() if run != head}
    key = page.choose("base", "Base (the head is the run on show)", options, usual.key if usual else None)
    if (base := view.catalog.runs.get(key)) is None:
        page.answer(*_why_no_base(view.catalog, head))
        page.note("Run the same cases before and after a change, or compare two commits directly:")
        page.command(_COMPARE)
        return
    if base.order > head.order and base.is_reference == head.is_reference:
        page.warn("This base is newer than the head, so a slowdown between them reads as faster.")
    if (before := other_run(page, base)) is not None:
        sides = [f"{run.label}, “{run.subject or 'no subject'}”" for run in (base, head)]
        _verdicts(
            page, view.filters, compare_runs(before, head.rows()), f"{head.key} over {base.key}", *sides
        )


def _stored(page: Canvas, view: View) -> None:
    if (compared_at := _last_compared(view.catalog)) and compared_at < view.run.started:
        page.note("The run on show is newer than any stored comparison.")
    show_stored(page, view.catalog, view.filters)


def show_stored(page: Canvas, catalog: Catalog, filters: Filters) -> None:
    if not (paths := {words.plain(path.stem): path for path in catalog.comparisons}):
        page.answer("No comparison is stored in this folder. This makes one, with paired timings:")
        page.command(_COMPARE)
        return
    name = page.choose("comparison", "Comparison", {name: name for name in paths})
    path, newest = paths[name], next(iter(paths))
    if name != newest:
        page.warn("The newest comparison is another:", Cell(newest, goto={"comparison": newest}))
    try:
        table = read_comparison(path)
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
    _verdicts(page, filters, table, name, *sides)


def _verdicts(page: Canvas, filters: Filters, table: pd.DataFrame, name: str, base: str, head: str) -> None:
    page.source = Origin(name, f"Base: {base}. Head: {head}.", filters)
    notes, rows = table["notes"].iloc[0], len(table)
    table = filters.apply(table)
    if table.empty:
        page.answer("No row of this comparison matches the filters.")
        return
    page.answer(*with_links(summary(table), table["case"]))
    if len(table) < rows:
        page.note(f"That is for the {len(table)} of this comparison's {rows} rows that the filters keep.")
    page.note(f"Base: {base}.")
    page.note(f"Head: {head}.")
    page.warn(*notes)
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
                (
                    case_link(row["case"]),
                    Cell(row["impl"], kind="impl"),
                    Cell(_what(row), kind="bad"),
                    row["reason"],
                )
                for row in regressions
            ],
        )
    if large := records(unsettled(table)[:_MOST_LANES]):
        page.heading("Large changes that are still inconclusive")
        for row in large:
            page.note(
                f"{row['impl']} on",
                case_link(row["case"]),
                f"measured {row['ratio'] - 1:+.0%}: {row['reason']}.",
            )
            if command := words.plain(row["command"]):
                offer(page, command)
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
