"""One case over the commits that were run in the same setting."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dashboard import catalog, words
from dashboard.canvas import Canvas
from dashboard.figures import curves
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from dashboard.views.common import OURS, View, default_case, report_skipped

_COLUMNS = ("started", "commit", "subject", "impl", "status", "time_median_s", "time_low_s", "time_high_s")


def show(page: Canvas, view: View) -> None:
    case = page.choose("case", "Case", {case: case for case in view.rows["case"]}, default_case(view))
    runs = view.catalog.runs.values()
    alike = sorted((run for run in runs if run.setting == view.run.setting), key=lambda run: run.order)
    table, skipped = catalog.history(tuple(alike))
    report_skipped(page, skipped)
    rows = table.filter(pc.field("case") == case).to_pandas()
    inputs = view.rows.loc[view.rows["case"] == case, "input_digest"].dropna()
    changed = rows["input_digest"].notna() & ~rows["input_digest"].isin(inputs) & (len(inputs) > 0)
    unlike_inputs = rows.loc[changed, "position"].unique()
    rows = view.filters.apply(rows[~rows["position"].isin(unlike_inputs)])
    own = [alike[position] for position in rows["position"]]
    rows = rows.assign(
        started=[f"{run.started:%Y-%m-%d %H:%M}" for run in own],
        commit=[run.commit for run in own],
        subject=[run.facts["commit_subject"] for run in own],
        x=rows["position"].rank(method="dense"),
    )
    timed = rows[(rows["status"] == "ok") & rows["time_median_s"].notna()]
    page.answer(_trend(timed))
    page.note(f"Only runs on {view.run.hardware} are joined.")
    left_out = {
        "on other hardware, threads, allocator or torch": len(runs) - len(alike),
        "with other inputs for this case": len(unlike_inputs),
    }
    if counts := [f"{words.count(n, 'run')} {why}" for why, n in left_out.items() if n]:
        page.warn(f"Left out: {words.listing(counts)}.")
    if timed["x"].nunique() > 1:
        page.figure(f"History, {case}", partial(curves.draw, _plot(timed)))
        page.note("Bars are 95% intervals within one run. A + marks uncommitted changes.")
    page.rows(f"History, {case}", rows.drop(columns=["position", "x"])[::-1], _COLUMNS)


def _trend(timed: pd.DataFrame) -> str:
    if timed.empty:
        return "No run has a time for this case."
    impl = OURS if (timed["impl"] == OURS).any() else timed["impl"].iloc[-1]
    own = timed[timed["impl"] == impl]
    if len(own) < 2:
        return f"Only one comparable run has timed {impl} on this case, so it has no history yet."
    first, last = own.iloc[0], own.iloc[-1]
    return (
        f"Over {len(own)} runs, {impl} went from {words.seconds(first['time_median_s'])} "
        f"at {first['commit']} to "
        f"{words.seconds(last['time_median_s'])} at {last['commit']}: "
        f"{words.times(last['time_median_s'] / first['time_median_s'])} the time."
    )


def _plot(timed: pd.DataFrame) -> Plot:
    names = {"time_median_s": "y", "time_low_s": "low", "time_high_s": "high"}
    points = timed[["impl", "x", *names]].rename(columns=names).assign(series=0)
    commits = timed.drop_duplicates("x")
    step = int(np.ceil(timed["x"].max() / 8))
    ticks = commits[(commits["x"] - commits["x"].min()) % step == 0]
    return Plot(
        points,
        Scale("commit, oldest first", str, log=False),
        Scale("median time per call (log scale)", words.seconds),
        ticks=dict(zip(ticks["x"], ticks["commit"], strict=True)),
    )
