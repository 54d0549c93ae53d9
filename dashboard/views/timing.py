"""How long does it take, how sure is that, and how far is it from the floor?"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import lanes
from dashboard.figures.parts import Scale
from dashboard.views import scaling
from dashboard.views.common import OURS, Record, View, each_batch, each_race, interval, lanes_of, samples_of
from suites.results import BASELINE, ranking

_RELATIVE = Scale("time ÷ stock's median (×, log scale; left is faster)", words.times, mark=1)
_WITHOUT_STOCK = "Where stock has no time, the case's fastest stands at 1×."
_COLUMNS = ("case", "impl", "status", "time_median_s", "time_low_s", "time_high_s", "speedup", "floor_share")


def show(page: Canvas, view: View) -> None:
    angles = {"Intervals": _intervals, "Samples": _samples, "Scaling": scaling.show, "Floor": _floor}
    for name, race in each_race(page, view):
        for angle in page.each("time", "Show", list(angles), tabs=True):
            if (race["ok"] & race["time_median_s"].notna()).any():
                angles[angle](page, name, race)
            else:
                page.answer(f"No correct row of {name} has a time.")
        page.rows(f"Time, {name}", race, _COLUMNS)


def _intervals(page: Canvas, name: str, race: pd.DataFrame) -> None:
    def measure(row: Record) -> dict[str, Any]:
        value, low, high = (row[f"time_{part}_s"] / row["unit_s"] for part in ("median", "low", "high"))
        return {"value": value, "low": low, "high": high, "text": interval(row)}

    page.answer(_fastest(name, race))
    for rows in each_batch(page, race):
        page.figure(f"Time, {name}", partial(lanes.draw, lanes_of(rows, measure), _RELATIVE))
    page.note(f"Medians with their 95% intervals; a tight interval hides behind its mark. {_WITHOUT_STOCK}")


def _fastest(name: str, race: pd.DataFrame) -> str:
    best = ranking.pick(race, "time_median_s")
    if best is None:
        return f"Every implementation of {name} failed in some case."
    level = f", level with {words.listing(best.level)}" if best.level else ""
    opening = f"{best.impl} is the fastest at {name}{level}"
    speedups = race.loc[race["impl"] == best.impl, "speedup"].dropna()
    if best.impl == BASELINE or speedups.empty:
        return f"{opening}."
    spread = (
        f", from {words.times(speedups.min())} to {words.times(speedups.max())}" if len(speedups) > 1 else ""
    )
    cases = words.count(len(speedups), "case")
    return f"{opening}: {words.times(1 / best.ratio)} stock's speed over {cases}{spread}."


def _samples(page: Canvas, name: str, race: pd.DataFrame) -> None:
    def measure(row: Record) -> dict[str, Any]:
        samples = samples_of(row)
        spread = words.percent(words.spread_of(samples))
        return {
            "value": row["time_median_s"] / row["unit_s"],
            "points": np.array(samples) / row["unit_s"],
            "text": f"{words.count(len(samples), 'sample')}, spread {spread}",
        }

    timed = race[race["ok"]]
    spreads = timed["samples_s"].map(words.spread_of).dropna()
    if spreads.empty:
        page.answer("These rows hold no raw samples.")
        return
    noisiest = timed.loc[spreads.nlargest(1).index].iloc[0]
    contended = int(timed["contended_samples"].sum())
    page.answer(
        f"The middle half of a row's samples typically spans {words.percent(spreads.median())} of its time.",
        f"The noisiest is {noisiest['impl']} on {noisiest['workload']}, at {words.percent(spreads.max())}.",
        f"Another process held a core during {words.count(contended, 'sample')}." if contended else "",
    )
    for rows in each_batch(page, race):
        page.figure(f"Samples, {name}", partial(lanes.draw, lanes_of(rows, measure), _RELATIVE))
    page.note(f"Small dots are raw samples, and the large mark is their median. {_WITHOUT_STOCK}")


def _floor(page: Canvas, name: str, race: pd.DataFrame) -> None:
    def measure(row: Record) -> dict[str, Any]:
        text = f"{words.percent(row['floor_share'])}  (floor {words.seconds(row['floor_s'])})"
        return {"value": row["floor_share"], "text": text}

    shares = race.groupby("impl")["floor_share"].agg(ranking.geomean).dropna()
    if shares.empty:
        page.answer(f"No floor was stored for {name}.")
        return
    best = ranking.pick(race[race["floor_share"].notna()], "time_median_s")
    named = dict.fromkeys(impl for impl in (best.impl if best else "", OURS, BASELINE) if impl in shares)
    reached = words.listing(f"{impl} reaches {words.percent(shares[impl])}" for impl in named or shares.index)
    page.answer(f"Of the speed that memory bandwidth allows for {name}, {reached}, as a geometric mean.")
    scale = Scale("share of the floor's speed (%; right is faster)", words.percent, log=False, mark=1)
    for rows in each_batch(page, race):
        page.figure(f"Floor, {name}", partial(lanes.draw, lanes_of(rows, measure), scale, bars=True))
    page.note(
        "The floor is the bytes that must move, over the bandwidth measured in this run. "
        "A case that fits in the cache, or a sparse gradient that skips most rows, can pass 100%."
    )
