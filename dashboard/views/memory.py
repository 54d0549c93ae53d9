"""How much memory does it take, and does speed cost any?"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import curves, lanes
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from dashboard.views.common import Record, View, each_batch, each_race, lanes_of
from suites.results import BASELINE, ranking

_COLUMNS = ("case", "impl", "status", "peak_bytes", "memory_ratio", "process_peak_bytes", "time_median_s")


def show(page: Canvas, view: View) -> None:
    angles = {"Peak": _peak, "Time against memory": _trade}
    for name, race in each_race(page, view):
        for angle in page.each("memory", "Show", list(angles), tabs=True):
            angles[angle](page, name, race)
        page.rows(f"Memory, {name}", race, _COLUMNS)


def _peak(page: Canvas, name: str, race: pd.DataFrame) -> None:
    best = ranking.pick(race, "peak_bytes")
    if best is None:
        page.answer(f"No correct implementation of {name} has a memory figure.")
        return
    level = f", level with {words.listing(best.level)}" if best.level else ""
    known = best.impl != BASELINE and not np.isnan(best.ratio)
    ratios = race.groupby("impl")["memory_ratio"].agg(ranking.geomean).dropna()
    page.answer(
        f"{best.impl} is the leanest at {name}{level}"
        + (f": {words.share_of_stock(best.ratio)} of stock's peak." if known else "."),
        f"{ratios.idxmax()} takes the most, {words.percent(ratios.max())} of stock's."
        if ratios.max() > ranking.LEVEL
        else "",
    )
    largest = race[race["ok"]].groupby("case")["peak_bytes"].max().clip(lower=1)

    def measure(row: Record) -> dict[str, Any]:
        growth = row["process_peak_bytes"]
        text = words.size(row["peak_bytes"]) + (
            f"  (process +{words.size(growth)})" if pd.notna(growth) else ""
        )
        return {"value": row["peak_bytes"] / largest[row["case"]], "text": text}

    scale = Scale("peak memory (% of the case's largest; shorter is leaner)", words.percent, log=False)
    for rows in each_batch(page, race):
        page.figure(f"Peak memory, {name}", partial(lanes.draw, lanes_of(rows, measure), scale, bars=True))
    page.note(
        "The peak is what the op adds in torch's allocator, outputs included. "
        "The process's growth also shows scratch that bypasses the allocator."
    )


def _trade(page: Canvas, name: str, race: pd.DataFrame) -> None:
    rows = race[race["ok"]].dropna(subset=["time_median_s", "peak_bytes"])
    fastest, leanest = ranking.pick(race, "time_median_s"), ranking.pick(race, "peak_bytes")
    if rows.empty or not fastest or not leanest:
        page.answer(f"No correct implementation of {name} has both a time and a memory figure.")
        return
    if fastest.impl in (leanest.impl, *leanest.level):
        page.answer(
            f"Speed costs no memory at {name}: {fastest.impl} is the fastest, and none is over 3% leaner."
        )
    else:
        quick, lean = (rows[rows["impl"] == pick.impl].set_index("case") for pick in (fastest, leanest))
        memory = ranking.geomean(quick["peak_bytes"].clip(lower=1) / lean["peak_bytes"].clip(lower=1))
        speed = ranking.geomean(lean["time_median_s"] / quick["time_median_s"])
        page.answer(
            f"At {name}, {fastest.impl} is the fastest and {leanest.impl} the leanest.",
            f"The first runs at {words.times(speed)} the speed of the second, "
            f"in {words.times(memory)} the memory."
            if not np.isnan(speed)
            else "",
        )
    impl = rows["impl"]
    plots = [
        Plot(
            pd.DataFrame(
                {"impl": impl, "x": rows["peak_bytes"].clip(lower=1) / words.MB, "y": rows["time_median_s"]}
            ),
            Scale("peak memory (MB, log scale)", words.number),
            Scale("median time per call (log scale)", words.seconds),
            "As measured",
        )
    ]
    relative = pd.DataFrame({"impl": impl, "x": rows["memory_ratio"], "y": 1 / rows["speedup"]}).dropna()
    if not relative.empty:
        x = Scale("peak ÷ stock's (×)", words.times, log=False, mark=1)
        plots.append(
            Plot(relative, x, Scale("time ÷ stock's (×, log scale)", words.times, mark=1), "Against stock")
        )
    page.figure(f"Time against memory, {name}", partial(curves.draw, *plots))
    page.note("Each mark is one case. Lower left is better.")
