"""How time grows with lookups, width, skew, rows and bag size."""

from functools import partial
from math import ceil
from typing import NamedTuple

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import curves
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from dashboard.views.common import View, clock_of
from dashboard.views.elsewhere import offer, run_command
from suites.results import ranking
from suites.results.nearest import with_bag_size


class Axis(NamedTuple):
    name: str
    unit: str  # in a sentence
    scale: Scale
    flag: str  # sweeps it


AXES = {
    "lookups": Axis(
        "lookups", "lookups", Scale("lookups per call", words.number), "--lookups=1024,8192,65536"
    ),
    "dim": Axis("width", "elements a row", Scale("row width (elements)", words.number), "--dim=32,64,128"),
    "hottest_share": Axis(
        "skew", "on the hottest row", Scale("skew: hottest row's share (%)", words.percent), "--zipf=0,1,1.3"
    ),
    "rows": Axis("rows", "rows", Scale("rows in the table", words.number), "--rows=1000,30000,1000000"),
    "bag_size": Axis(
        "bag size", "lookups a bag", Scale("lookups per bag", words.number), "--bag-size=1,8,64"
    ),
}
_FIXED = (
    *("dtype", "index_dtype", "mode", "layout", "device_name", "ragged", "tables", "calls"),
    *("padding_idx", "scale_grad_by_freq", "per_sample_weights", "max_norm", "op", "optimizer", "copy_kind"),
)
_MOST_PANELS = 3


def show(page: Canvas, name: str, view: View) -> None:
    timed = view.rows[view.rows["ok"] & view.rows["time_median_s"].notna()]
    dtype = timed["dtype"].iloc[0]
    timed = timed[timed["dtype"] == dtype]
    best = ranking.pick(timed, "time_median_s")
    impl = best.impl if best else timed["impl"].iloc[0]
    drawn, clauses, unswept = [], [], []
    for column, axis in AXES.items():
        points = sweep(timed, column)
        points = points[points.groupby(["impl", "series"])["x"].transform("nunique") > 1]
        if growth := _growth(points[points["impl"] == impl]):
            low, high, factor = growth
            span = f"{axis.scale.format(low)} to {axis.scale.format(high)} {axis.unit}"
            clauses.append(f"going from {span} takes {words.times(factor)} the time")
            drawn.append((points, axis))
        elif column != "bag_size" or timed["bags"].notna().any():
            unswept.append(axis)
    if clauses:
        page.answer(f"For {impl} at {name} in {dtype}, {words.listing(clauses)}.")
        time = Scale(f"median {clock_of(timed)} per call", words.seconds)
        abreast = ceil(len(drawn) / ceil(len(drawn) / _MOST_PANELS))
        for start in range(0, len(drawn), abreast):
            panels = drawn[start : start + abreast]
            page.figure(
                f"Scaling with {words.listing(axis.name for _, axis in panels)}, {name}, {dtype}",
                partial(curves.draw, *(Plot(points, axis.scale, time) for points, axis in panels)),
            )
        page.note(
            f"A line joins {dtype} cases that differ only along that axis; the value type filter picks "
            "another. Both axes are logarithmic."
        )
    if unswept:
        say = page.note if clauses else page.answer
        say(
            f"For {impl} at {name} in {dtype}, these rows hold no sweep of "
            f"{words.listing((axis.name for axis in unswept), 'or')}. "
            f"Each line below makes a run that sweeps one for {timed['suite'].iloc[0]}:"
        )
        flags = f"--suite={timed['suite'].iloc[0]}", f"--dtype={dtype}"
        offer(page, "\n".join(run_command(view.run, *flags, axis.flag) for axis in unswept))


def sweep(timed: pd.DataFrame, column: str) -> pd.DataFrame:
    """Time against `column`, with a series for each set of cases that agree on everything else."""
    timed = with_bag_size(timed)
    others = ["zipf" if other == "hottest_share" else other for other in AXES if other != column]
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
