"""Do the bits repeat, what does that cost, and how accurate are they?"""

from functools import partial

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, case_link
from dashboard.figures import lanes
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.palette import in_order
from dashboard.views import repeats
from dashboard.views.common import OURS, View
from suites.results import advice, ranking


def show(page: Canvas, view: View) -> None:
    angles = {"Same bits?": repeats.show, "What it costs": _price, "Error by dtype": _error}
    for angle in page.each("determinism", "Show", list(angles), tabs=True):
        angles[angle](page, view)


def _price(page: Canvas, view: View) -> None:
    rows, races = ranking.contenders(view.everyone), list(ranking.races(view.everyone))
    page.answer(advice.cost_of_determinism(races))
    pairs = ranking.price_of_determinism(rows[rows["sparse"] != "returned"])
    if len(pairs):
        worst = pairs.sort_values("price").iloc[-1]
        page.note(
            f"Case by case, over the {words.count(len(pairs), 'case')} with both kinds, the fastest "
            f"deterministic implementation takes {words.times(ranking.geomean(pairs['price']))} the time "
            f"of the fastest that is not, on average. The most is {words.times(worst['price'])}, for "
            f"{worst['impl']} against {worst['impl_loose']} in",
            case_link(worst["case"]),
        )
    stock = rows[(rows["impl"] == "torch-deterministic") & rows["speedup"].notna()]
    stock = stock.assign(price=1 / stock["speedup"])
    if len(stock):
        price, cases = words.times(ranking.geomean(stock["price"])), words.count(len(stock), "case")
        page.note(f"Stock's deterministic flag takes {price} stock's time, as a mean over {cases}.")
    drawn = [
        _price_lane(race.name, name, own)
        for race in races
        for name, frame in (
            ("best deterministic ÷ best other", pairs),
            ("torch-deterministic ÷ torch", stock),
        )
        if len(own := frame[frame["race"] == race.name])
    ]
    if drawn:
        scale = Scale(
            "time with determinism ÷ time without (×, log scale; left of 1× is a gain)", words.times, mark=1
        )
        page.figure("The price of determinism", partial(lanes.draw, drawn, scale))
        page.note(
            "Small dots are cases. The large mark and the number are their geometric mean. "
            "An implementation that adds atomically is not deterministic, even where its bits repeated."
        )
    page.rows(
        "The price of determinism", view.races, ["case", "impl", "deterministic", "time_median_s", "speedup"]
    )


def _price_lane(race: str, name: str, own: pd.DataFrame) -> Lane:
    mean, impl = ranking.geomean(own["price"]), own["impl"].mode().iloc[0]
    text = f"{words.times(mean)}  ({'mostly ' * (own['impl'].nunique() > 1)}{impl})"
    return Lane(race, name, mean, text, points=own["price"].to_numpy(), impl=impl)


def _error(page: Canvas, view: View) -> None:
    rows = view.races[view.races["rel_error"].notna()]
    if rows.empty:
        page.answer("No row has an error figure.")
        return
    drawn, sentences = [], []
    for dtype, own in rows.groupby("dtype"):
        worst = own.groupby("impl")["rel_error"].max()
        for impl in in_order(worst.index):
            entries = own[own["impl"] == impl]
            wrong = int((entries["status"] == "wrong").sum())
            text = (f"{worst[impl]:.1e}" if worst[impl] else "exact") + (f", {wrong} wrong" if wrong else "")
            errors = entries["rel_error"].to_numpy()
            points = errors[(errors > 0) & np.isfinite(errors)]
            drawn.append(Lane(str(dtype), impl, worst[impl] or np.nan, text, points=points, bad=bool(wrong)))
        named = dict.fromkeys(impl for impl in (OURS, "torch", str(worst.idxmax())) if impl in worst)
        sentences.append(f"In {dtype}, {words.listing(f'{worst[impl]:.1e} for {impl}' for impl in named)}.")
    cases = words.count(rows["case"].nunique(), "case")
    page.answer(f"The largest relative error against a float64 reference, over {cases}.", *sentences)
    scale = Scale("relative error (log scale; left is more accurate)", lambda error: f"{error:.2g}")
    page.figure("Error by dtype", partial(lanes.draw, drawn, scale))
    page.note(
        "Small dots are cases, and exact ones have none. The large mark and the number are the worst case."
    )
    page.rows(
        "Error", rows.sort_values("rel_error", ascending=False), ["case", "impl", "status", "rel_error"]
    )
