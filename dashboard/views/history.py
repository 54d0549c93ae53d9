"""What fails now, the steps that `suites.history` finds, and then one case over the commits."""

from functools import partial

import pandas as pd

from dashboard import catalog, words
from dashboard.canvas import Canvas, Cell, Origin, case_link, with_links
from dashboard.catalog import Run
from dashboard.figures import curves
from dashboard.views import timelines
from dashboard.views.common import OURS, View, default_case, records, report_skipped
from suites.results import FAILURES, MEASURED, commands
from suites.results.history import History

_COLUMNS = (
    "started",
    "commit",
    "commit_subject",
    "impl",
    "status",
    "time_median_s",
    "time_low_s",
    "time_high_s",
)
_MOST_LISTED = 100


def show(page: Canvas, view: View) -> None:
    runs = tuple(run for run in view.catalog.runs.values() if run.is_reference == view.run.is_reference)
    rows, found, skipped = catalog.history(runs)
    report_skipped(page, skipped)
    kept = set(view.filters.apply(rows.drop_duplicates(["case", "impl"])).set_index(["case", "impl"]).index)
    found = found.keeping(lambda row: (row["case"], row["impl"]) in kept)

    alike = sorted(
        (p for p, run in enumerate(runs) if run.machine == view.run.machine), key=lambda p: runs[p].order
    )
    rows = rows.assign(x=rows["file"].map({place: x for x, place in enumerate(alike)})).dropna(subset="x")
    rows = view.filters.apply(rows).astype({"x": int}).sort_values("x", kind="stable")
    ordered = [runs[place] for place in alike]
    span = f"{words.count(len(ordered), 'run')} on {view.run.hardware}, up to {ordered[-1].commit_in_words}."
    page.source = Origin(f"history to {ordered[-1].key}", span, view.filters)

    failing = _failing(rows)
    named = [step.row["case"] for step in (*found.steps, *found.doubtful)]
    page.answer(_failures(failing), *with_links(" ".join(found.headline), named))
    if plots := timelines.of_all_cases(rows, ordered, found):
        page.figure("History", partial(curves.draw, *plots))
        page.note(
            "A dashed line marks a step, whose commit is in bold, and a grey one a change of torch. "
            "These are the times as measured, so a slower machine shows. A + marks uncommitted changes."
        )
    if len(ordered) < len(runs):
        others = words.count(len(runs) - len(ordered), "run")
        page.warn(f"Left out: {others} on other hardware, threads or allocator. Only their steps are listed.")
    _list_failures(page, failing, ordered)
    _list_steps(page, found)

    page.heading("One case")
    cases = {case: case for case in view.rows["case"]}
    worst = (case for case in (*failing["case"], *named) if case in cases)
    case = page.choose("case", "Case", cases, next(worst, None) or default_case(view))
    _case(page, view, ordered, rows[rows["case"] == case], found, case)


def _failing(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that failed when last tried, with for how many `runs`, `since` which. They need be no step."""
    keys, tried = (
        ["case", "impl"],
        rows.loc[rows["status"] != "skipped", ["case", "impl", "status", "reason", "x"]],
    )
    failed = tried["status"].isin(FAILURES)
    last_good = tried["x"].mask(failed).groupby([tried["case"], tried["impl"]]).transform("max")
    streaks = tried[failed & ~(tried["x"] < last_good)]
    xs = streaks.groupby(keys)["x"]
    return streaks.assign(runs=xs.transform("size"), since=xs.transform("min")).drop_duplicates(
        keys, keep="last"
    )


def _failures(failing: pd.DataFrame) -> str:
    counts = [f"{impl} in {words.count(n, 'case')}" for impl, n in failing["impl"].value_counts().items()]
    return f"Failing when last run: {words.listing(counts)}." if counts else ""


def _list_failures(page: Canvas, failing: pd.DataFrame, runs: list[Run]) -> None:
    if len(failing):
        page.table(
            ("Failure", "Case", "Implementation", "Since", "Reason"),
            [
                (
                    Cell(row["status"], kind="bad"),
                    Cell(row["case"], goto={"page": "case", "run": runs[row["x"]].key, "case": row["case"]}),
                    Cell(row["impl"], kind="impl"),
                    f"{runs[row['since']].commit}, for {words.count(row['runs'], 'run')}",
                    words.shorten(words.plain(row["reason"]), 300),
                )
                for row in records(failing)
            ],
        )


def _list_steps(page: Canvas, found: History) -> None:
    if steps := [*found.steps, *found.doubtful]:
        page.table(
            ("Step", "Case", "Change", "To confirm it"),
            [
                (
                    Cell(found.label(step), kind="bad" if found.alarms(step) else ""),
                    case_link(step.row["case"]) if step.of_one_case else "the typical case",
                    Cell(step.row["impl"], "; ".join([step.change, step.where, *step.upgrades]), "impl"),
                    Cell(step.command, commands.missing_files(step.command), "code") if step.command else "",
                )
                for step in steps[:_MOST_LISTED]
            ],
        )
    if len(steps) > _MOST_LISTED:
        page.note(f"These are the {_MOST_LISTED} worst. `embedlab history` lists them all.")
    page.note(*found.notes)


def _case(page: Canvas, view: View, runs: list[Run], rows: pd.DataFrame, found: History, case: str) -> None:
    inputs = view.rows.loc[view.rows["case"] == case, "input_digest"].dropna()
    changed = rows["input_digest"].notna() & ~rows["input_digest"].isin(inputs) & (len(inputs) > 0)
    unlike = rows.loc[changed, "x"].unique()
    rows = rows[~rows["x"].isin(unlike)]
    own = [runs[x] for x in rows["x"]]
    rows = rows.assign(
        started=[f"{run.started:%Y-%m-%d %H:%M}" for run in own],
        commit=[run.commit for run in own],
        commit_subject=[run.subject for run in own],
    )
    for row in records(failing := _failing(rows)):
        last = f"{row['runs']} runs" if row["runs"] > 1 else "run"
        page.warn(f"{row['impl']} failed in its last {last} of this case: {row['status']}.")
    timed = rows[rows["status"].isin(MEASURED) & rows["time_median_s"].notna()]
    page.note(_trend(timed[~timed["impl"].isin(failing["impl"])], view.focus))
    for impl, slowed in timed[timed["throttled_samples"] > 0].groupby("impl"):
        reasons = words.spaced(", ".join(slowed["throttle_reasons"].dropna().unique()) or "no reason stored")
        page.warn(
            f"The GPU throttled while {impl} was timed in {words.count(len(slowed), 'run')}, "
            f"last at {slowed['commit'].iloc[-1]} ({reasons})."
        )
    if len(unlike):
        page.warn(f"Left out: {words.count(len(unlike), 'run')} with other inputs for this case.")
    if timed["x"].nunique() > 1:
        page.figure(f"History, {case}", partial(curves.draw, timelines.of_one_case(rows, runs, found)))
        page.note(
            "Bars are the intervals that each run stored. A run in which a row failed has no mark for it."
        )
    page.rows(
        f"History, {case}",
        rows[[*_COLUMNS, "case", "torch_version", "input_digest", "throttle_reasons"]][::-1],
        _COLUMNS,
    )


def _trend(timed: pd.DataFrame, focus: list[str]) -> str:
    if timed.empty:
        return ""
    impl = next(impl for impl in (*focus, OURS, timed["impl"].iloc[-1]) if (timed["impl"] == impl).any())
    own = timed[timed["impl"] == impl]
    if len(own) < 2:
        return f"Only one comparable run has timed {impl} on this case."
    first, last = own.iloc[0], own.iloc[-1]
    return (
        f"Over {len(own)} runs, {impl} went from {words.seconds(first['time_median_s'])} "
        f"at {first['commit']} to {words.seconds(last['time_median_s'])} at {last['commit']}."
    )
