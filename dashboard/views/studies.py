"""The studies. Their findings are those that a run prints."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.figures import curves, lanes
from dashboard.figures.curves import Plot
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.views.common import Record, View, clock_of, interval, lanes_of, records, with_interval
from suites.results import findings


def show(page: Canvas, view: View) -> None:
    present = {title: study for title, study in _STUDIES.items() if (view.rows["suite"] == study[0]).any()}
    if not present:
        page.answer("No study is among these rows. Clear the filters, or run one:")
        page.command("python -m suites.run --suite gradient_penalty")
        return
    for title in page.each("study", "Study", list(present), tabs=True):
        suite, draw, columns = present[title]
        rows, everyone = (own[own["suite"] == suite] for own in (view.rows, view.everyone))
        found = findings.finding(suite, everyone)
        assert found
        page.heading(found.question)
        page.answer(found.answer)
        if (rows["ok"] & rows["time_median_s"].notna()).any():
            draw(page, everyone)
        page.facts(found.figures)
        page.rows(title, rows, ["case", "impl", "status", "time_median_s", "peak_bytes", *columns])


def _gradient_penalty(page: Canvas, rows: pd.DataFrame) -> None:
    rows = rows[rows["ok"]]
    skew = Scale("share of the lookups on the hottest row (%, log scale)", words.percent)
    points = pd.DataFrame({"impl": rows["impl"], "x": rows["hottest_share"], "series": rows["dtype"]})
    timed = points.assign(y=rows["time_median_s"], low=rows["time_low_s"], high=rows["time_high_s"])
    results = Scale("distinct results among the repeats", _whole, log=False)
    plots = (
        Plot(timed, skew, Scale(f"median {clock_of(rows)} (log scale)", words.seconds), "Time of a step"),
        Plot(
            points.assign(y=rows["distinct_results"]), skew, results, "Distinct results (1 is deterministic)"
        ),
    )
    page.figure("Gradient penalty", partial(curves.draw, *plots))
    page.note(
        "An embedding and a linear layer, with the gradient's squared norm added to the loss. "
        "Bars are 95% intervals. Lines that agree hide one another."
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
        _time_and_memory(page, "The label-smoothing loss", loss)


def _time_and_memory(page: Canvas, title: str, rows: pd.DataFrame) -> None:
    def measure(row: Record) -> dict[str, Any]:
        return with_interval(row) | {"text": f"{interval(row)}, peak {words.size(row['peak_bytes'])}"}

    scale = Scale(f"median {clock_of(rows)} per call, with its 95% interval", words.seconds, log=False)
    page.figure(title, partial(lanes.draw, lanes_of(rows, measure, label=_with_phase), scale, bars=True))


def _with_phase(row: Record) -> str:
    return " · ".join(row["case"].split("/")[1:])


def _index_width(page: Canvas, rows: pd.DataFrame) -> None:
    keys = ["workload", "op", "copy_kind", "phase", "dtype", "impl"]
    timed = rows.loc[rows["ok"], [*keys, "index_dtype", "time_median_s", "time_low_s", "time_high_s"]]
    wide, narrow = (timed[timed["index_dtype"] == name] for name in ("int64", "int32"))
    drawn = []
    for pair in records(wide.merge(narrow, on=keys, suffixes=("", "_32"))):
        gain = pair["time_median_s"] / pair["time_median_s_32"]
        low, high = pair["time_low_s"] / pair["time_high_s_32"], pair["time_high_s"] / pair["time_low_s_32"]
        names = (words.plain(pair[key]) for key in ("op", "copy_kind", "phase", "workload", "dtype"))
        before, after = words.seconds(pair["time_median_s"]), words.seconds(pair["time_median_s_32"])
        text = f"{words.times(gain)}  ({before} → {after})"
        drawn.append(Lane(" · ".join(filter(None, names)), pair["impl"], gain, text, low, high))
    if drawn:
        scale = Scale("int64's time ÷ int32's (×, log scale; right of 1× favours int32)", words.times, mark=1)
        page.figure("int32 against int64", partial(lanes.draw, drawn, scale))
        page.note("Lines span the ratios that the two 95% intervals allow.")


def _max_norm(page: Canvas, rows: pd.DataFrame) -> None:
    _time_and_memory(page, "max_norm", rows)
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


def _graph_network(page: Canvas, rows: pd.DataFrame) -> None:
    _time_and_memory(page, "A graph network's step", rows)
    page.note(
        "Two layers written with x[senders] and index_add_. Every row runs the same code. "
        "A run with --peers adds rows that compile it."
    )


# title: the suite, its figures, its own columns
_STUDIES: dict[str, tuple[str, Callable[[Canvas, pd.DataFrame], None], tuple[str, ...]]] = {
    "Dense against index_add": ("gradient_penalty", _gradient_penalty, ("hottest_share", "distinct_results")),
    "Sparse against dense": ("label_smoothing", _label_smoothing, ("share_touched",)),
    "int32 against int64": ("index_width", _index_width, ("index_bytes",)),
    "max_norm": ("max_norm", _max_norm, ("survives_backward", "ddp_drift")),
    "An unchanged graph network": ("graph_network", _graph_network, ("distinct_results",)),
}
