"""Which set-up gives the fastest whole training step?"""

from functools import partial

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link
from dashboard.figures import lanes
from dashboard.figures.parts import Scale
from dashboard.views.common import View, each_batch, lanes_of, records, with_interval
from suites.results import findings, ranking, training

_SUITE = "training_step"
_SCALE = Scale("time ÷ that of stock's dense step (×, log scale; left is faster)", words.times, mark=1)
_COLUMNS = (
    "case",
    "impl",
    "status",
    "time_median_s",
    "speedup",
    "peak_bytes",
    "share_touched",
    "deterministic",
)


def show(page: Canvas, view: View) -> None:
    rows, everyone = (own[own["suite"] == _SUITE] for own in (view.rows, view.everyone))
    if rows.empty or not (found := findings.finding(_SUITE, everyone)):
        page.answer("No training step is among these rows. Clear the filters, or time some:")
        page.command(f"python -m suites.run --suite {_SUITE} --peers")
        return
    page.note(found.question, "A step is the lookups, their backward and the optimizer's update.")
    page.answer(found.answer)
    if (timed := findings.timed(everyone)).empty:
        page.rows("Training step", rows, _COLUMNS)
        return
    for title, batch in each_batch(page, "Training step", training.labelled(rows), 12):
        drawn = lanes_of(
            batch,
            lambda row: with_interval(row, row["unit_s"]),
            label=lambda row: row["step"],
            name=lambda row: f"{row['impl']}: {row['approach']}",
        )
        page.figure(title, partial(lanes.draw, drawn, _SCALE))
    page.note("Medians with their 95% intervals. Where stock has no time, the step's fastest stands at 1×.")
    _what_to_use(page, timed)
    page.rows("Training step", rows, _COLUMNS)


def _what_to_use(page: Canvas, timed: pd.DataFrame) -> None:
    steps, lines = training.steps(timed), []
    for best in records(ranking.winners(timed)):
        own = steps[steps["case"] == best["case"]]
        close = [impl for impl in own.loc[own["level"], "impl"] if impl != best["impl"]]
        lines.append(
            (
                case_link(best["case"]),
                Cell(best["impl"], words.seconds(best["time_median_s"]), "impl"),
                Cell(best["usage"], kind="code") if pd.notna(best["usage"]) else "",
                words.times(best["speedup"]),
                ", ".join(close),
            )
        )
    page.heading("What to use")
    page.table(("Step", "Fastest", "How", "Speed over stock's dense step", "Too close to call"), lines)
