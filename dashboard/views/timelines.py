"""Times over the commits, with the steps marked. A row's `x` is its run's place in `runs`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.catalog import Run
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from suites.results import BASELINE, MEASURED
from suites.results.gates import GUARDED
from suites.results.history import History, Step

_LINE = ["impl", "case", "input_digest"]
_MOST_LINES = 20
_COMMITS = Scale("commit, oldest first", str, log=False)


def of_all_cases(rows: pd.DataFrame, runs: Sequence[Run], found: History) -> list[Plot]:
    """Each implementation's mean over its cases, and beside it the cases whose time stepped."""
    followed = rows["origin"].isin(GUARDED) | (rows["impl"] == BASELINE)
    timed = _timed(rows.loc[followed | (not followed.any()), [*_LINE, "x", "status", "time_median_s"]])
    line = timed.groupby(_LINE, dropna=False).ngroup()
    # Chained from each line's own last run, so that a case that comes or goes moves nothing.
    timed = timed.assign(series=line, change=np.log(timed["time_median_s"]).groupby(line).diff())  # type: ignore[attr-defined]
    if timed["change"].isna().all():
        return []
    means = timed.groupby(["impl", "x"])["change"].mean().fillna(0).groupby("impl").cumsum()
    panels = {"Mean over all cases": np.exp(means).rename("y").reset_index().assign(series=0)}  # type: ignore[attr-defined]
    moved = [(step.row["case"], step.row["impl"]) for step in found.steps if step.measure == "time"]
    stepped = timed[pd.MultiIndex.from_frame(timed[["case", "impl"]]).isin(moved[:_MOST_LINES])]
    if len(stepped):
        title = "Cases whose time stepped" if len(moved) <= _MOST_LINES else f"The {_MOST_LINES} worst steps"
        panels[title] = stepped.assign(
            y=np.exp(stepped["change"].fillna(0).groupby(stepped["series"]).cumsum())
        )
    scale = Scale("time ÷ first run's (×, log scale)", words.times, mark=1)
    return [
        _plot(points, scale, title, rows, runs, found.steps, 8 // len(panels))
        for title, points in panels.items()
    ]


def of_one_case(rows: pd.DataFrame, runs: Sequence[Run], found: History) -> Plot:
    names = {"time_median_s": "y", "time_low_s": "low", "time_high_s": "high"}
    points = _timed(rows)[["impl", "x", *names]].rename(columns=names).assign(series=0)
    steps = [step for step in found.steps if step.row["case"] == rows["case"].iloc[0]]
    return _plot(points, Scale("median time per call (log scale)", words.seconds), "", rows, runs, steps, 8)


def _timed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["status"].isin(MEASURED) & (rows["time_median_s"] > 0)]


def _plot(
    points: pd.DataFrame,
    scale: Scale,
    title: str,
    rows: pd.DataFrame,
    runs: Sequence[Run],
    steps: Sequence[Step],
    most_ticks: int,
) -> Plot:
    each = rows.drop_duplicates("x")
    places, torch = dict(zip(each["run_id"], each["x"], strict=True)), each["torch_version"].fillna("")
    stepped = [(places[s.row["run_id"]], s.row["impl"]) for s in steps if s.row["run_id"] in places]
    marks: list[tuple[float, str | None]] = [(x - 0.5, None) for x in each["x"][torch != torch.shift()][1:]]
    marks += dict.fromkeys(stepped)
    first, last = each["x"].min(), each["x"].max()
    ticks: list[int] = []
    for x in (*(x for x, _ in stepped), first, last, *each["x"]):  # the worst step's commit has first claim
        if all(abs(x - other) >= (last - first + 1.2) / (most_ticks + 0.4) for other in ticks):
            ticks.append(x)
    labels: dict[float, str] = {x: runs[x].commit for x in sorted(ticks)}
    return Plot(points, _COMMITS, scale, title, labels, marks=marks, stressed={x for x, _ in stepped})
