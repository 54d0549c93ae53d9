"""Do the bits repeat, what does that cost, and how accurate are they?"""

from functools import partial

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, case_link
from dashboard.figures import lanes, matrix
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.palette import in_order
from dashboard.views.common import OURS, View, each_batch, entered, other_run
from suites.results import advice, ranking

_CHECKS = {
    "deterministic_repeat": "R: repeated calls",
    "deterministic_process": "P: a fresh process",
    "deterministic_threads": "T: other thread counts",
}
_DEVICES = "deterministic_devices"


def show(page: Canvas, view: View) -> None:
    angles = {"Same bits?": _matrix, "What it costs": _price, "Error by dtype": _error}
    for angle in page.each("determinism", "Show", list(angles), tabs=True):
        angles[angle](page, view)


def across_devices(rows: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """Whether each row's bits equal the other run's. Null unless both ran the same inputs."""
    keys = ["case", "impl", "input_digest"]
    # Studies pass through stock's matmul and softmax, whose bits differ between devices.
    theirs = other[other["measured"] & (other["suite_kind"] == "op")].dropna(subset=[*keys, "digest"])
    digests = dict(zip(theirs[keys].itertuples(index=False, name=None), theirs["digest"], strict=True))
    found = pd.Series(
        [digests.get(key) for key in rows[keys].itertuples(index=False, name=None)], rows.index, object
    )
    return (
        (found == rows["digest"])
        .astype("boolean")
        .where(found.notna() & rows["digest"].notna() & rows["measured"])
    )


def _matrix(page: Canvas, view: View) -> None:
    rows, checks = view.rows, dict(_CHECKS)
    devices, against = "Comparing CPU with GPU needs a run of each in this folder.", ""
    if others := {key: run.label for key, run in view.catalog.runs.items() if run.on_gpu != view.run.on_gpu}:
        run = view.catalog.runs[page.choose("against", "CPU against GPU, with the run", others)]
        if (other := other_run(page, run)) is not None:
            rows = rows.assign(**{_DEVICES: across_devices(rows, other)})
            checks[_DEVICES], against = "G: CPU against GPU", f", against {run.key}"
            devices = f"G compares with {run.hardware}, where the inputs were the same."
    page.answer(*_who_repeats(rows))
    for suite in page.each("op", "Op or study in the figure", list(rows["suite"].unique())):
        own = entered(rows[rows["suite"] == suite])
        labelled = own.assign(label=own["case"].str.removeprefix(f"{suite}/"))
        for title, batch in each_batch(page, f"Determinism, {suite}{against}", labelled, 40):
            page.figure(title, partial(matrix.draw, batch, checks))
    page.note(
        f"An empty cell is a case that the implementation does not enter. {devices} "
        "Equal bits are evidence, not proof: the rows give the number of runs."
    )
    page.rows(
        "Determinism", rows, ["case", "impl", *checks, "determinism_runs", "distinct_results", "digest"]
    )


def _who_repeats(rows: pd.DataFrame) -> list[str]:
    checked = rows[rows["measured"] & rows["deterministic"].notna()]
    if checked.empty:
        return ["No row was checked for determinism."]
    totals, varying = (
        checked["impl"].value_counts(),
        checked.loc[checked["deterministic"].eq(False), "impl"].value_counts(),
    )
    steady = [impl for impl in in_order(totals.index) if impl not in varying]
    lucky = [impl for impl in in_order(checked.loc[~checked["repeatable"], "impl"]) if impl in steady]
    shares = [
        f"{impl} ({varying[impl]} of {words.count(totals[impl], 'case')})" for impl in in_order(varying.index)
    ]
    if not shares:
        sentences = [f"The bits repeated in all {words.count(len(checked), 'row')} checked here."]
    else:
        sentences = [f"The bits changed in at least one check for {words.listing(shares)}."]
    if shares and steady:
        others = words.listing(steady) if len(steady) < 5 else f"The other {len(steady)} implementations"
        sentences.append(f"{others} gave the same bits in every check here.")
    if lucky:
        sentences.append(
            f"Still not deterministic: {words.listing(lucky)}, whose sums are atomic, "
            "or whose bits changed in a case that the filters hide."
        )
    return sentences + ([_who_agrees(rows.dropna(subset=_DEVICES))] if _DEVICES in rows else [])


def _who_agrees(rows: pd.DataFrame) -> str:
    if rows.empty:
        return "The CPU and GPU runs share no inputs."
    shares = rows.groupby("impl")[_DEVICES].mean()
    groups = {"every case": shares == 1, "some cases": shares.between(0, 1, "neither"), "none": shares == 0}
    clauses = [
        f"in {amount} for {words.listing(in_order(shares.index[chosen]))}"
        for amount, chosen in groups.items()
        if chosen.any()
    ]
    return f"CPU and GPU give the same bits {'; '.join(clauses)}."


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
