"""The steps that `suites.history` finds, then one case over the commits."""

from functools import partial

import numpy as np
import pandas as pd

from dashboard import catalog, words
from dashboard.canvas import Canvas, Cell
from dashboard.catalog import Run
from dashboard.figures import curves
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from dashboard.views.common import OURS, View, default_case, report_skipped
from suites.results.history import History

_COLUMNS = ("started", "commit", "subject", "impl", "status", "time_median_s", "time_low_s", "time_high_s")
_MOST_STEPS = 100


def show(page: Canvas, view: View) -> None:
    runs = tuple(run for run in view.catalog.runs.values() if run.is_reference == view.run.is_reference)
    rows, found, skipped = catalog.history(runs)
    report_skipped(page, skipped)
    kept = set(view.filters.apply(rows.drop_duplicates(["case", "impl"])).set_index(["case", "impl"]).index)
    found = found.keeping(lambda row: (row["case"], row["impl"]) in kept)
    _steps(page, found)

    page.heading("One case")
    cases = {case: case for case in view.rows["case"]}
    worst = next((step.row["case"] for step in found.steps if step.row["case"] in cases), None)
    case = page.choose("case", "Case", cases, worst or default_case(view))
    _case(page, view, runs, rows[rows["case"] == case], found, case)


def _steps(page: Canvas, found: History) -> None:
    page.answer(found.summary)
    if found.steps:
        page.table(
            ("Step", "Case", "Implementation", "Change", "Commits", "To confirm it"),
            [
                (
                    Cell(found.label(step), kind="bad" if found.alarms(step) else ""),
                    step.row["case"],
                    Cell(step.row["impl"], kind="impl"),
                    step.change,
                    "; ".join([step.where, *step.upgrades]),
                    step.command,
                )
                for step in found.steps[:_MOST_STEPS]
            ],
        )
    if len(found.steps) > _MOST_STEPS:
        page.note(f"These are the {_MOST_STEPS} worst. `embedlab history` lists them all.")
    if found.notes:
        page.note(" ".join(found.notes))


def _case(
    page: Canvas, view: View, runs: tuple[Run, ...], rows: pd.DataFrame, found: History, case: str
) -> None:
    alike = [place for place, run in enumerate(runs) if run.machine == view.run.machine]
    order = {place: rank for rank, place in enumerate(sorted(alike, key=lambda place: runs[place].order))}
    rows = rows.assign(position=rows["file"].map(order)).dropna(subset="position")
    inputs = view.rows.loc[view.rows["case"] == case, "input_digest"].dropna()
    changed = rows["input_digest"].notna() & ~rows["input_digest"].isin(inputs) & (len(inputs) > 0)
    unlike_inputs = rows.loc[changed, "position"].unique()
    rows = view.filters.apply(rows[~rows["position"].isin(unlike_inputs)]).sort_values(
        "position", kind="stable"
    )
    own = [runs[place] for place in rows["file"]]
    rows = rows.assign(
        started=[f"{run.started:%Y-%m-%d %H:%M}" for run in own],
        commit=[run.commit for run in own],
        subject=[run.subject for run in own],
        x=rows["position"].rank(method="dense"),
    )
    timed = rows[(rows["status"] == "ok") & rows["time_median_s"].notna()]
    page.note(_trend(timed))
    left_out = {
        "on other hardware, threads or allocator": len(runs) - len(alike),
        "with other inputs for this case": len(unlike_inputs),
    }
    if counts := [f"{words.count(n, 'run')} {why}" for why, n in left_out.items() if n]:
        page.warn(f"Left out: {words.listing(counts)}.")
    if timed["x"].nunique() > 1:
        page.figure(f"History, {case}", partial(curves.draw, _plot(timed, found, case)))
        page.note(
            "These are the times as measured, so a slower machine shows. Bars are 95% intervals within one "
            "run. A dashed line marks a step, and a grey one a change of torch. "
            "A + marks uncommitted changes."
        )
    page.rows(f"History, {case}", rows[[*_COLUMNS, "case", "torch_version", "input_digest"]][::-1], _COLUMNS)


def _trend(timed: pd.DataFrame) -> str:
    if timed.empty:
        return "No run has a time for this case."
    impl = OURS if (timed["impl"] == OURS).any() else timed["impl"].iloc[-1]
    own = timed[timed["impl"] == impl]
    if len(own) < 2:
        return f"Only one comparable run has timed {impl} on this case."
    first, last = own.iloc[0], own.iloc[-1]
    return (
        f"Over {len(own)} runs, {impl} went from {words.seconds(first['time_median_s'])} "
        f"at {first['commit']} to {words.seconds(last['time_median_s'])} at {last['commit']}."
    )


def _plot(timed: pd.DataFrame, found: History, case: str) -> Plot:
    names = {"time_median_s": "y", "time_low_s": "low", "time_high_s": "high"}
    points = timed[["impl", "x", *names]].rename(columns=names).assign(series=0)
    commits = timed.drop_duplicates("x")
    stride = int(np.ceil(timed["x"].max() / 8))
    ticks = commits[(commits["x"] - commits["x"].min()) % stride == 0]
    torch, places = (
        commits["torch_version"].fillna(""),
        dict(zip(commits["run_id"], commits["x"], strict=True)),
    )
    marks: list[tuple[float, str | None]] = [
        (x - 0.5, None) for x in commits["x"][torch != torch.shift()][1:]
    ]
    for row in (step.row for step in found.steps if step.row["case"] == case):
        marks += [(places[row["run_id"]] - 0.5, row["impl"])] if row["run_id"] in places else []
    return Plot(
        points,
        Scale("commit, oldest first", str, log=False),
        Scale("median time per call (log scale)", words.seconds),
        ticks=dict(zip(ticks["x"], ticks["commit"], strict=True)),
        marks=marks,
    )
