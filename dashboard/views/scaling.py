"""How time grows with lookups, width, skew, rows and bag size."""

from functools import partial

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import curves
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from suites.results import ranking

# column: its name, its unit in a sentence, its axis
_AXES = {
    "lookups": ("lookups", "lookups", Scale("lookups per call", words.number)),
    "dim": ("width", "elements a row", Scale("row width (elements)", words.number)),
    "hottest_share": ("skew", "on the hottest row", Scale("skew: hottest row's share (%)", words.percent)),
    "rows": ("rows", "rows", Scale("rows in the table", words.number)),
    "bag_size": ("bag size", "lookups a bag", Scale("lookups per bag", words.number)),
}
_ONLY_IF_SWEPT = ("rows", "bag_size")  # across unlike cases they say little
_FIXED = (
    *("dtype", "index_dtype", "mode", "layout", "device_name", "ragged", "tables", "calls"),
    *("padding_idx", "scale_grad_by_freq", "per_sample_weights", "max_norm"),
)


def show(page: Canvas, name: str, race: pd.DataFrame) -> None:
    timed = race[race["ok"] & race["time_median_s"].notna()]
    dtype = timed["dtype"].iloc[0]
    timed = timed[timed["dtype"] == dtype]
    best = ranking.pick(race, "time_median_s")
    impl = best.impl if best else timed["impl"].iloc[0]
    plots: list[Plot] = []
    clauses, unswept = [], []
    for column, (axis, noun, scale) in _AXES.items():
        points = sweep(timed, column)
        if points["x"].nunique() < 2:
            continue
        swept = points[points.groupby(["impl", "series"])["x"].transform("nunique") > 1]
        if swept.empty and column in _ONLY_IF_SWEPT:
            continue
        points = points if swept.empty else swept
        title = "Unlike cases" if swept.empty else "All else equal"
        plots.append(
            Plot(points, scale, Scale("" if plots else "median time per call", words.seconds), title)
        )
        if growth := _growth(points[points["impl"] == impl]):
            low, high, factor = growth
            span = f"{scale.format(low)} to {scale.format(high)} {noun}"
            clauses.append(f"going from {span} takes {words.times(factor)} the time")
        else:
            unswept.append(axis)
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
    timed = timed.assign(bag_size=(timed["lookups"] / timed["bags"].astype(float)).round())
    others = ["zipf" if other == "hottest_share" else other for other in _AXES if other != column]
    keys = timed[[*_FIXED, *others]].assign(
        trace=timed["workload"].where(timed["workload_source"] == "trace"),
        # Under one Zipf exponent the hottest row's share moves with the rows, but never to a half.
        hot_row=0 if column == "hottest_share" else timed["hottest_share"].round(int(column != "rows")),
    )
    series = keys.groupby(list(keys.columns), dropna=False).ngroup()
    points = pd.DataFrame(
        {"impl": timed["impl"], "x": timed[column], "y": timed["time_median_s"], "series": series}
    )
    return points[points["x"] > 0]


def _growth(points: pd.DataFrame) -> tuple[float, float, float] | None:
    """The ends of the widest series, and how far its time grows between them."""
    ends = [(line.iloc[0], line.iloc[-1]) for _, line in points.sort_values("x").groupby("series")]
    spans = [
        (first["x"], last["x"], last["y"] / first["y"])
        for first, last in ends
        if last["x"] > 1.2 * first["x"]
    ]
    return max(spans, key=lambda span: span[1] / span[0], default=None)
