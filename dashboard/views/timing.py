"""How long does it take, how sure is that, and how far is it from the floor?"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, case_link
from dashboard.figures import lanes
from dashboard.figures.parts import Scale
from dashboard.views import scaling
from dashboard.views.common import (
    INTERVALS,
    OURS,
    Record,
    View,
    clock_of,
    each_batch,
    each_race,
    lanes_of,
    samples_caption,
    samples_of,
    too_close,
    unranked,
    with_interval,
)
from dashboard.views.outliers import name_outliers
from suites.results import BASELINE, advice, ranking, verdicts

FLOOR_IN_TURNS = 64_000_000  # bytes, as in suites/engine/floor.py, which needs torch
_WITHOUT_STOCK = "Where stock has no time, the case's fastest stands at 1×."
_COLUMNS = ("case", "impl", "status", "time_median_s", "margin", "processes", "speedup", "floor_share")


def show(page: Canvas, view: View) -> None:
    angles = {"Intervals": _intervals, "Samples": _samples, "Scaling": scaling.show, "Floor": _floor}
    for name, race in each_race(page, view):
        for angle in page.each("time", "Show", list(angles), tabs=True):
            if (race.rows["ok"] & race.rows["time_median_s"].notna()).any():
                angles[angle](page, name, race)
            else:
                page.answer(f"None of these rows of {name} has a time that counts.")
        page.rows(f"Time, {name}", race.rows, _COLUMNS + ("clock", "wall_median_s") * view.run.on_gpu)


def _relative(race: pd.DataFrame) -> Scale:
    return Scale(f"{clock_of(race)} ÷ stock's median (×, log scale; left is faster)", words.times, mark=1)


def _intervals(page: Canvas, name: str, view: View) -> None:
    race, best = view.everyone, ranking.pick(view.everyone, "time_median_s")
    if best is None:
        page.answer(f"Every implementation of {name} is ruled out.", unranked(race))
    else:
        page.answer(_fastest(name, race, best), unranked(race))
    for standing in view.standings(race):
        page.note(standing.summary)
    for title, rows in each_batch(page, f"Time, {name}", view.rows):
        drawn = lanes_of(rows, lambda row: with_interval(row, row["unit_s"]))
        page.figure(title, partial(lanes.draw, drawn, _relative(rows)))
    page.note("Marks are medians.", INTERVALS, verdicts.RULE, _WITHOUT_STOCK)
    if best:
        speedups = ranking.ratios(race, "time_median_s", BASELINE, best.impl)
        name_outliers(page, speedups, f"{best.impl}'s speed ÷ stock's")


def _fastest(name: str, race: pd.DataFrame, best: ranking.Pick) -> str:
    level = too_close(best)
    opening = f"{best.impl} is the fastest at {name}{level}"
    own = race[(race["impl"] == best.impl) & race["speedup"].notna()]
    if best.impl == BASELINE or own.empty:
        return f"{opening}."
    speed = f"{opening}: {words.times(1 / best.ratio)} stock's speed"
    if len(own) == 1:
        return f"{speed}, in 1 case."
    bags = f" They include {kinds}." if (kinds := advice.special_bags(own)) else ""
    return f"{speed}, as a mean over {len(own)} cases that range from {words.span(own['speedup'])}.{bags}"


def _samples(page: Canvas, name: str, view: View) -> None:
    def measure(row: Record) -> dict[str, Any]:
        samples = samples_of(row)
        spread = words.percent(words.spread_of(samples))
        return {
            "value": row["time_median_s"] / row["unit_s"],
            "points": np.array(samples) / row["unit_s"],
            "text": f"{words.count(len(samples), 'sample')}, spread {spread}",
        }

    race = view.rows
    timed = race[race["ok"]]
    spreads = timed["samples_s"].map(words.spread_of).dropna()
    if spreads.empty:
        page.answer("These rows hold no raw samples.")
        return
    noisiest = timed.loc[spreads.nlargest(1).index].iloc[0]
    page.answer(
        f"The middle half of a row's samples typically spans {words.percent(spreads.median())} of its time.",
        f"The noisiest row, at {words.percent(spreads.max())}, is {noisiest['impl']} on",
        case_link(noisiest["case"]),
    )
    for title, rows in each_batch(page, f"Samples, {name}", race):
        page.figure(title, partial(lanes.draw, lanes_of(rows, measure), _relative(rows)))
    page.note(samples_caption(race), _WITHOUT_STOCK)


def _floor(page: Canvas, name: str, view: View) -> None:
    def measure(row: Record) -> dict[str, Any]:
        text = f"{words.percent(row['floor_share'])}  (floor {words.seconds(row['floor_s'])})"
        return {"value": row["floor_share"], "text": text}

    race = view.rows
    shares = race.groupby("impl")["floor_share"].agg(ranking.geomean).dropna()
    if shares.empty:
        page.answer(f"No floor was stored for {name}.")
        return
    best = ranking.pick(view.everyone, "time_median_s")
    named = dict.fromkeys(
        impl for impl in (*view.focus, best.impl if best else "", OURS, BASELINE) if impl in shares
    )
    reached = words.listing(f"{impl} reaches {words.percent(shares[impl])}" for impl in named or shares.index)
    page.answer(
        f"Of the speed that memory bandwidth allows for {name}, {reached}, "
        "as geometric means over the cases that each ran."
    )
    scale = Scale("share of the floor's speed (%; right is faster)", words.percent, log=False, mark=1)
    for title, rows in each_batch(page, f"Floor, {name}", race):
        page.figure(title, partial(lanes.draw, lanes_of(rows, measure), scale, bars=True))
    in_turns = (
        f"A case that moves {words.size(FLOOR_IN_TURNS)} or more measures its own bandwidth, in turns "
        "with its samples, if memory allows. The others use the one measured when the run started."
    )
    page.note(
        "The floor is the time that the bytes which must move would take at the machine's memory bandwidth.",
        # Files without a `clock` are older than floors in turns.
        in_turns if race["clock"].notna().any() else "That was measured when the run started.",
        "A case that fits in the cache, or a sparse gradient that skips most rows, can pass 100%.",
    )
