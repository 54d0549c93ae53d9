"""Which set-up gives the fastest whole training step?"""

from functools import partial

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link
from dashboard.figures import lanes
from dashboard.figures.parts import Scale
from dashboard.filters import KEYS
from dashboard.views import repeats
from dashboard.views.common import INTERVALS, View, clock_of, each_batch, lanes_of, records, with_interval
from dashboard.views.elsewhere import explain_absence, offer, other_run_with, run_command, run_link
from suites.results import findings, ranking, training, verdicts

SUITE = "training_step"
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
    rows, everyone = (own[_is_step(own)] for own in (view.rows, view.everyone))
    if rows.empty or not (found := findings.finding(SUITE, everyone)):
        explain_absence(page, view, "training step", _is_step, f"--suite={SUITE}", "--peers")
        return
    page.note(found.question, "A step is the lookups, their backward and the optimizer's update.")
    page.answer(found.answer)
    _without_fused(page, view, everyone)
    repeats.name_changed_steps(page, rows)
    if len(timed := findings.timed(everyone)):
        label = f"{clock_of(timed)} ÷ that of stock's dense step (×, log scale; left is faster)"
        for title, batch in each_batch(page, "Training step", training.labelled(rows), 12):
            drawn = lanes_of(
                batch,
                lambda row: with_interval(row, row["unit_s"]),
                label=lambda row: row["step"],
                name=lambda row: f"{row['impl']}: {row['approach']}",
            )
            page.figure(title, partial(lanes.draw, drawn, Scale(label, words.times, mark=1)))
        page.note(INTERVALS, verdicts.RULE, "Where stock has no time, the step's fastest stands at 1×.")
        _what_to_use(page, timed)
    page.rows("Training step", rows, _COLUMNS + ("clock",) * view.run.on_gpu)


def _is_step(rows: pd.DataFrame) -> pd.Series:
    return rows["suite"] == SUITE


def _is_fused(rows: pd.DataFrame) -> pd.Series:
    return rows["fused_update"].eq(True)


def _without_fused(page: Canvas, view: View, steps: pd.DataFrame) -> None:
    """The question names fused optimizers, so their absence must not read as their loss."""
    fused, whole = steps[_is_fused(steps)], view.run.rows()
    timed, total = fused.loc[fused["measured"], "case"].nunique(), steps["case"].nunique()
    if timed == total:
        return
    untimed = fused[~fused["measured"]].drop_duplicates(["impl", "status"])
    reasons = [
        f"{row['impl']}, {words.spaced(row['status'])}: {words.shorten(words.plain(row['reason']), 200)}."
        for row in records(untimed)
    ]
    if (whole["measured"] & _is_fused(whole)).any():
        lacking = f"{total - timed} of these {words.count(total, 'step')}"
        page.note(f"No fused optimizer was timed in {lacking}.", *reasons or ["None enters such a step."])
        return
    run = other_run_with(view, _is_fused)
    page.warn(
        "This run timed no fused optimizer.",
        *reasons,
        *(("Another run did:", run_link(run, **dict.fromkeys(KEYS, "")), ".") if run else ()),
        "With FBGEMM installed, this command times one:",
    )
    offer(page, run_command(view.run, f"--suite={SUITE}", "--peers"))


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
    fastest = f"Fastest, and its {clock_of(timed)}"
    page.table(("Step", fastest, "How", "Speed over stock's dense step", "Too close to call"), lines)
