"""Who is the fastest, the fastest deterministic and the leanest in each op and phase?"""

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.views import shapes, speedups
from dashboard.views.common import CLOSE_CALLS, View, tally
from suites.results import BASELINE, advice, ranking, verdicts
from suites.results.ranking import Pick, Race

_COLUMNS = ("case", "impl", "status", "time_median_s", "speedup", "memory_ratio", "deterministic")


def show(page: Canvas, view: View) -> None:
    angles = {"By op and phase": _races, "By shape": shapes.show}
    default = "By shape" if view.run.workload == "survey" else None
    for angle in page.each("races", "Show", list(angles), default, tabs=True):
        angles[angle](page, view)


def _races(page: Canvas, view: View) -> None:
    races = list(ranking.races(view.everyone))
    winners = [race.fastest.impl for race in races if race.fastest]
    if not races:
        page.answer("These cases time sparse gradients before they are summed, so they make no race.")
        return
    if not winners:
        page.answer("No race has a time that counts: its rows are untimed, not ok or ruled out.")
        return
    close = sum(bool(race.fastest and race.fastest.level) for race in races)
    page.answer(tally(winners, len(races), "race", close), advice.cost_of_determinism(races))
    page.table(
        ("Race (op and phase)", "Cases", "Fastest", "Fastest deterministic", "Leanest"),
        [
            (
                Cell(race.name, _bags(race), goto={"page": "time", "race": race.name}),
                race.rows["case"].nunique(),
                _cell(race.fastest, race.rows),
                _cell(race.steadiest, race.rows),
                _cell(ranking.pick(race.rows, "peak_bytes"), race.rows, memory=True),
            )
            for race in races
        ],
    )
    page.note(
        "Figures are geometric means over the race's cases: speed over stock's, or peak memory as a share of "
        "stock's.",
        verdicts.RULE,
        CLOSE_CALLS,
        "An implementation that skips cases is ranked as if stock ran them.",
        "A step is a forward and its backward." * bool((view.races["phase"] == "step").any()),
        "In a sparse race, dense gradients compete with sparse ones that are coalesced."
        * bool((view.races["sparse"] == "coalesced").any()),
    )
    speedups.draw(page, "Every implementation's speed over stock", view.races, lambda op, impl: (op, impl))
    page.note(speedups.caption(view.races))
    page.rows("Races", view.races, _COLUMNS)


def _bags(race: Race) -> str:
    return f"with {bags}" if (bags := advice.special_bags(race.rows)) else ""


def _cell(pick: Pick | None, race: pd.DataFrame, memory: bool = False) -> Cell:
    if pick is None:
        return Cell("none")
    details = []
    if np.isnan(pick.ratio):
        details.append("(no baseline)")
    elif pick.impl != BASELINE:
        details.append(words.share_of_stock(pick.ratio) if memory else words.times(1 / pick.ratio))
    if pick.cases < race["case"].nunique():
        details.append(f"in {words.count(pick.cases, 'case')}")
    tied = f"Too close to call against {words.listing(pick.level)}" if pick.level else ""
    return Cell(pick.impl, " ".join(details + ["(close)"] * bool(tied)), "impl", tied)
