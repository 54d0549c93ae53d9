"""The studies. Their findings are those that a run prints."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.figures import curves, lanes
from dashboard.figures.curves import Plot
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.views import repeats, training
from dashboard.views.common import (
    INTERVALS,
    Record,
    View,
    clock_of,
    each_batch,
    lanes_of,
    records,
    tally_cases,
    with_interval,
)
from dashboard.views.elsewhere import explain_absence
from suites.results import findings, ranking, verdicts

_COLUMNS = ("case", "impl", "status", "time_median_s", "peak_bytes")


def show(page: Canvas, view: View) -> None:
    suites = view.rows.loc[_is_study(view.rows), "suite"].unique()
    if not len(suites):
        names = ",".join(suite for suite in findings.STUDIES if suite != training.SUITE)
        explain_absence(page, view, "study", _is_study, f"--suite={names}")
        return
    present = {_OWN_FIGURES[suite].title if suite in _OWN_FIGURES else suite: suite for suite in suites}
    for title in page.each("study", "Study", list(present)):
        suite = present[title]
        study = _OWN_FIGURES.get(suite) or Study(suite)
        rows, everyone = (own[own["suite"] == suite] for own in (view.rows, view.everyone))
        if found := findings.finding(suite, everyone):
            page.heading(found.question)
            page.answer(found.answer)
        elif len(ranking.winners(everyone)):
            page.answer(tally_cases(everyone, "case"))
        else:
            page.answer("No row of this study has a time that counts.")
        repeats.name_changed_steps(page, rows)
        if (rows["ok"] & rows["time_median_s"].notna()).any():
            (study.draw or partial(_time_and_memory, title=title))(page, everyone)
        page.facts(found.figures if found else ())
        page.rows(title, rows, [*_COLUMNS, *study.columns])


def _is_study(rows: pd.DataFrame) -> pd.Series:
    """Training steps have a page of their own."""
    return (rows["suite_kind"] == "study") & (rows["suite"] != training.SUITE)


def _gradient_penalty(page: Canvas, rows: pd.DataFrame) -> None:
    rows = rows[rows["ok"]]
    skew = Scale("share of the lookups on the hottest row (%, log scale)", words.percent)
    points = pd.DataFrame({"impl": rows["impl"], "x": rows["hottest_share"], "series": rows["dtype"]})
    reach = np.exp(rows["margin"])
    timed = points.assign(
        y=rows["time_median_s"], low=rows["time_median_s"] / reach, high=rows["time_median_s"] * reach
    )
    results = Scale("distinct results among the repeats", _whole, log=False)
    plots = (
        Plot(timed, skew, Scale(f"median {clock_of(rows)} (log scale)", words.seconds), "Time of a step"),
        Plot(points.assign(y=rows["distinct_results"]), skew, results, "Distinct results in repeated calls"),
    )
    page.figure("Gradient penalty", partial(curves.draw, *plots))
    page.note(
        "An embedding and a linear layer, with the gradient's squared norm added to the loss. "
        "Lines that agree hide one another.",
        INTERVALS,
    )


def _whole(value: float) -> str:
    return f"{value:.0f}" if value == round(value) else ""


def _label_smoothing(page: Canvas, rows: pd.DataFrame) -> None:
    touched = Scale("share of the elements touched (%, log scale)", words.percent)
    gain = Scale("dense time ÷ sparse time (×, log scale)", words.times, mark=1)
    plots = []
    for op, sweep in findings.sweep(findings.in_one_dtype(findings.timed(rows))).groupby("op"):
        points = sweep.rename(columns={"share_touched": "x", "speedup": "y"}).assign(series=0)
        crossings = {str(impl): findings.clear_crossover(own) for impl, own in sweep.groupby("impl")}
        plots.append(Plot(points, touched, gain, str(op), rules={k: x for k, x in crossings.items() if x}))
    if plots:
        page.figure("Sparse against dense", partial(curves.draw, *plots))
        page.note(
            "Above 1×, the coalesced sparse gradient is faster than the same library's dense one. "
            "A dotted line marks where they break even."
        )
    if len(loss := rows[rows["op"] == "loss"]):
        _time_and_memory(page, loss, "The label-smoothing loss")


def _time_and_memory(page: Canvas, rows: pd.DataFrame, title: str) -> None:
    def measure(row: Record) -> dict[str, Any]:
        lane = with_interval(row)
        return lane | {"text": f"{lane['text']}, peak {words.size(row['peak_bytes'])}"}

    scale = Scale(f"median {clock_of(rows)} per call, with its interval", words.seconds, log=False)
    for name, batch in each_batch(page, title, rows):
        page.figure(name, partial(lanes.draw, lanes_of(batch, measure, label=_with_phase), scale, bars=True))


def _with_phase(row: Record) -> str:
    return " · ".join(row["case"].split("/")[1:])


def _index_width(page: Canvas, rows: pd.DataFrame) -> None:
    keys = ["workload", "op", "copy_kind", "phase", "dtype", "impl"]
    timed = rows.loc[rows["ok"], [*keys, "index_dtype", "time_median_s"]].assign(
        margin=verdicts.margins_alone(rows)
    )
    wide, narrow = (timed[timed["index_dtype"] == name] for name in ("int64", "int32"))
    drawn = []
    pairs = wide.merge(narrow, on=keys, suffixes=("", "_32"))
    for pair in records(pairs.join(verdicts.between(pairs, "", "_32"))):
        gain, low, high = pair["ratio"], pair["ratio_low"], pair["ratio_high"]
        names = (words.plain(pair[key]) for key in ("op", "copy_kind", "phase", "workload", "dtype"))
        before, after = words.seconds(pair["time_median_s"]), words.seconds(pair["time_median_s_32"])
        text = f"{words.times(gain)}  ({before} → {after})"
        drawn.append(Lane(" · ".join(filter(None, names)), pair["impl"], gain, text, low, high))
    if drawn:
        scale = Scale(
            f"int64's {clock_of(rows)} ÷ int32's (×, log scale; right of 1× favours int32)",
            words.times,
            mark=1,
        )
        page.figure("int32 against int64", partial(lanes.draw, drawn, scale))
        page.note(INTERVALS, verdicts.RULE)


def _max_norm(page: Canvas, rows: pd.DataFrame) -> None:
    _time_and_memory(page, rows, "max_norm")
    checked = rows.dropna(subset="survives_backward").sort_values("ddp_drift").drop_duplicates("impl")
    if not checked.empty:
        page.table(
            ("Implementation", "An earlier use of the weight", "Drift between two DDP replicas"),
            [
                (
                    Cell(row["impl"], kind="impl"),
                    "survives backward" if row["survives_backward"] else Cell("breaks backward", kind="bad"),
                    "not measured" if pd.isna(row["ddp_drift"]) else words.number(row["ddp_drift"]),
                )
                for row in records(checked.sort_index())
            ],
        )


class Study(NamedTuple):
    title: str
    draw: Callable[[Canvas, pd.DataFrame], None] | None = None  # by default, each row's time and peak
    columns: tuple[str, ...] = ("distinct_results",)


# A study needs an entry only for a title or figures of its own.
_OWN_FIGURES = {
    "gradient_penalty": Study(
        "Dense against index_add", _gradient_penalty, ("hottest_share", "distinct_results")
    ),
    "label_smoothing": Study("Sparse against dense", _label_smoothing, ("share_touched",)),
    "index_width": Study("int32 against int64", _index_width, ("index_bytes",)),
    "max_norm": Study("max_norm", _max_norm, ("survives_backward", "ddp_drift")),
    "graph_network": Study("An unchanged graph network"),
}
