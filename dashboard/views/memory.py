"""How much memory does it take, and does speed cost any?"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import curves, lanes
from dashboard.figures.curves import Plot
from dashboard.figures.parts import Scale
from dashboard.views.common import (
    Record,
    View,
    clock_of,
    each_batch,
    each_race,
    lanes_of,
    too_close,
    unranked,
)
from dashboard.views.outliers import name_outliers
from suites.results import BASELINE, ranking, verdicts

_FARTHEST = 20  # or one tiny case squeezes all other marks into a line
_COLUMNS = ("case", "impl", "status", "peak_bytes", "memory_ratio", "process_peak_bytes", "time_median_s")


def show(page: Canvas, view: View) -> None:
    angles = {"Peak": _peak, "Time against memory": _trade}
    for name, race in each_race(page, view):
        for angle in page.each("memory", "Show", list(angles), tabs=True):
            angles[angle](page, name, race)
        page.rows(f"Memory, {name}", race.rows, _COLUMNS)


def _peak(page: Canvas, name: str, view: View) -> None:
    race, everyone = view.rows, view.everyone
    best = ranking.pick(everyone, "peak_bytes")
    if best is None:
        page.answer(f"No implementation that can win {name} has a memory figure.", unranked(everyone))
        return
    level = too_close(best)
    known = best.impl != BASELINE and not np.isnan(best.ratio)
    means = everyone.groupby("impl")["memory_ratio"].agg(ranking.geomean).dropna()
    over_stock = verdicts.within(means.max(), 0) == verdicts.SLOWER
    largest_mean = [str(means.idxmax())] if over_stock else []
    others = [
        impl for impl in dict.fromkeys([*view.focus, *largest_mean]) if impl in means and impl != best.impl
    ]
    page.answer(
        f"{best.impl} is the leanest at {name}{level}"
        + (f": {words.share_of_stock(best.ratio)} of stock's peak on average." if known else "."),
        *(
            f"{impl} takes {'the most, ' * (impl in largest_mean)}"
            f"{words.share_of_stock(means[impl])} of stock's on average."
            for impl in others
        ),
        unranked(everyone),
    )
    largest = everyone[everyone["measured"]].groupby("case")["peak_bytes"].max().clip(lower=1)

    def measure(row: Record) -> dict[str, Any]:
        growth = row["process_peak_bytes"]
        text = words.size(row["peak_bytes"]) + (
            f"  (process +{words.size(growth)})" if pd.notna(growth) else ""
        )
        return {"value": row["peak_bytes"] / largest[row["case"]], "text": text}

    whose = "largest, hidden rivals included" if len(race) < len(everyone) else "largest"
    scale = Scale(f"peak memory (% of the case's {whose}; shorter is leaner)", words.percent, False, mark=1)
    for title, rows in each_batch(page, f"Peak memory, {name}", race):
        page.figure(title, partial(lanes.draw, lanes_of(rows, measure), scale, bars=True))
    page.note(
        "The peak is what the op adds in torch's allocator, outputs included. "
        "The process's growth also shows scratch that bypasses the allocator."
    )
    for impl in (best.impl, *others):
        name_outliers(
            page, ranking.ratios(everyone, "peak_bytes", impl, BASELINE), f"{impl}'s peak ÷ stock's"
        )


def _trade(page: Canvas, name: str, view: View) -> None:
    rows, everyone = view.rows[view.rows["ok"]].dropna(subset=["time_median_s", "peak_bytes"]), view.everyone
    fastest, leanest = ranking.pick(everyone, "time_median_s"), ranking.pick(everyone, "peak_bytes")
    if rows.empty or not fastest or not leanest:
        page.answer(f"None of these rows of {name} has both a time and a memory figure that count.")
        return
    peaks = ranking.ratios(everyone, "peak_bytes", fastest.impl, leanest.impl)
    speeds = ranking.ratios(everyone, "time_median_s", leanest.impl, fastest.impl)
    opening = f"At {name}, {fastest.impl} is the fastest{too_close(fastest)}"
    if fastest.impl in (leanest.impl, *leanest.level):
        answer = f"{opening}, and none is clearly leaner."
    else:
        answer = f"{opening} and {leanest.impl} the leanest."
        if len(peaks) and len(speeds):
            answer += (
                f" Over the {words.count(len(peaks), 'case')} that both ran, the first averages "
                f"{words.times(ranking.geomean(speeds))} the speed of the second, "
                f"in {words.times(ranking.geomean(peaks))} the memory."
            )
    page.answer(answer, unranked(everyone))
    page.figure(f"Time against memory, {name}", partial(curves.draw, *_plots(rows)))
    page.note(
        "Each mark is one case. Lower left is better. Against stock, a mark beyond "
        f"{_FARTHEST}× either way is drawn at that limit."
    )
    name_outliers(page, peaks, f"{fastest.impl}'s peak ÷ {leanest.impl}'s")


def _plots(rows: pd.DataFrame) -> Iterator[Plot]:
    impl, clock = rows["impl"], clock_of(rows)
    yield Plot(
        pd.DataFrame({"impl": impl, "x": rows["peak_bytes"].clip(lower=1), "y": rows["time_median_s"]}),
        Scale("peak memory (log scale)", words.size),
        Scale(f"median {clock} per call (log scale)", words.seconds),
        "As measured",
    )
    ratios = pd.DataFrame({"x": rows["memory_ratio"], "y": 1 / rows["speedup"]}).dropna()
    if len(ratios):
        yield Plot(
            ratios.clip(1 / _FARTHEST, _FARTHEST).assign(impl=impl),
            Scale("peak ÷ stock's (×, log scale)", words.times, mark=1),
            Scale(f"{clock} ÷ stock's (×, log scale)", words.times, mark=1),
            "Against stock",
        )
