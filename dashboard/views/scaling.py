"""How time grows with lookups, width and skew."""

from functools import partial

import pandas as pd

from dashboard import races, words
from dashboard.canvas import Canvas
from dashboard.figures import curves
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale

# column: its name in a sentence, its axis
_AXES = {
    "lookups": ("the lookups", Scale("lookups per call", words.number)),
    "dim": ("the width", Scale("row width (elements)", words.number)),
    "hottest_share": ("the hottest row's share", Scale("skew: hottest row's share (%)", words.percent)),
}
_FIXED = (
    *("rows", "dtype", "index_dtype", "mode", "layout", "device_name"),
    *("padding_idx", "scale_grad_by_freq", "per_sample_weights", "max_norm"),
)


def show(page: Canvas, name: str, race: pd.DataFrame) -> None:
    timed = race[race["ok"] & race["time_median_s"].notna()]
    dtype = timed["dtype"].iloc[0]
    timed = timed[timed["dtype"] == dtype]
    best = races.pick(race, "time_median_s")
    impl = best.impl if best else timed["impl"].iloc[0]
    plots: list[Plot] = []
    clauses, unswept = [], []
    for column, (noun, scale) in _AXES.items():
        points = sweep(timed, column)
        if points["x"].nunique() < 2:
            continue
        swept = points[points.groupby(["impl", "series"])["x"].transform("nunique") > 1]
        points = points if swept.empty else swept
        title = "Unlike cases" if swept.empty else "All else equal"
        plots.append(
            Plot(points, scale, Scale("" if plots else "median time per call", words.seconds), title)
        )
        if growth := _growth(points[points["impl"] == impl]):
            clauses.append(f"{words.times(growth[0])} {noun} takes {words.times(growth[1])} the time")
        else:
            unswept.append(noun)
    if not plots:
        page.answer(f"These cases of {name} all have one shape. The default and full presets vary it.")
        return
    page.answer(
        f"For {impl} at {name} in {dtype}, {words.listing(clauses)}." if clauses else "",
        f"No two cases isolate {' or '.join(unswept)}." if unswept else "",
    )
    page.figure(f"Scaling, {name}", partial(curves.draw, *plots))
    page.note(
        f"A line joins {dtype} cases that differ only along that axis; the Dtype filter picks another. "
        "Both axes are logarithmic."
    )


def sweep(timed: pd.DataFrame, column: str) -> pd.DataFrame:
    """Time against `column`, with a series for each set of cases that agree on everything else."""
    others = ["zipf" if other == "hottest_share" else other for other in _AXES if other != column]
    keys = timed[[*_FIXED, *others]].assign(
        # These have no column of their own.
        trace=timed["workload"].where(timed["command"].fillna("").str.contains(" '?--trace")),
        ragged=timed["workload"].str.contains("ragged"),
        bag_size=(timed["lookups"] / timed["bags"]).round(),
        hot_row=0 if column == "hottest_share" else timed["hottest_share"].round(1),
    )
    series = keys.groupby(list(keys.columns), dropna=False).ngroup()
    points = pd.DataFrame(
        {"impl": timed["impl"], "x": timed[column], "y": timed["time_median_s"], "series": series}
    )
    return points[points["x"] > 0]


def _growth(points: pd.DataFrame) -> tuple[float, float] | None:
    """How far x and y grow along the widest series."""
    ends = [(line.iloc[0], line.iloc[-1]) for _, line in points.sort_values("x").groupby("series")]
    widest = max(((last["x"] / first["x"], last["y"] / first["y"]) for first, last in ends), default=(1, 1))
    return widest if widest[0] > 1.2 else None
