"""A map of the shapes, coloured by which implementation is the fastest on each."""

from functools import partial

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link
from dashboard.figures import curves
from dashboard.figures.curves import Plot
from dashboard.palette import in_order
from dashboard.views.common import CLOSE_CALLS, View, clock_of, each_race, records, tally_cases
from dashboard.views.scaling import AXES
from suites.results import ranking, verdicts
from suites.results.nearest import with_bag_size

_MAPS = (("lookups", "dim"), ("rows", "hottest_share"), ("bag_size", "dim"))
_COLUMNS = ("case", "impl", "status", "rows", "dim", "lookups", "bags", "hottest_share", "time_median_s")
_LARGEST_LEAD = 4


def show(page: Canvas, view: View) -> None:
    for name, race in each_race(page, view):
        if (best := with_bag_size(ranking.winners(race.everyone))).empty:
            page.answer(f"No case of {name} has a time that counts.")
            continue
        page.answer(tally_cases(race.everyone, f"{name} case"))
        if plots := _plots(best):
            page.figure(f"The fastest by shape, {name}", partial(curves.draw, *plots))
            page.note(
                "Each mark is one case, in the colour of its fastest. A mark grows with the lead over the "
                f"next, up to {_LARGEST_LEAD}×. All axes are logarithmic.",
                verdicts.RULE,
                CLOSE_CALLS,
            )
        _ranges(page, best)
        if view.run.workload != "survey":
            page.note("The survey preset draws its shapes at random, and so fills this map:")
            page.command("python -m suites.run --preset survey")
        page.heading("Each case")
        page.table(
            ("Case", f"Fastest, and its {clock_of(race.rows)}", "Next", "Lead"),
            [
                (
                    case_link(row["case"]),
                    Cell(row["impl"], words.seconds(row["time_median_s"]), "impl"),
                    Cell(row["impl_next"], kind="impl") if pd.notna(row["lead"]) else "none",
                    words.times(row["lead"]),
                )
                for row in records(best.sort_values(["impl", "lead"]))
            ],
        )
        page.rows(f"Shapes, {name}", race.rows, _COLUMNS)


def _plots(best: pd.DataFrame) -> list[Plot]:
    size = 6 + 4.5 * np.log2(best["lead"].fillna(1).clip(1, _LARGEST_LEAD))
    plots = []
    for x, y in _MAPS:
        points = pd.DataFrame({"impl": best["impl"], "x": best[x], "y": best[y], "size": size})
        if len(points := points[(points["x"] > 0) & (points["y"] > 0)]):
            plots.append(Plot(points, AXES[x].scale, AXES[y].scale))
    return plots


def _ranges(page: Canvas, best: pd.DataFrame) -> None:
    axes = {column: axis for column, axis in AXES.items() if best[column].notna().any()}
    lines = []
    for impl in in_order(best["impl"]):
        own = best[best["impl"] == impl]
        spans = (
            words.span(own[column], axis.scale.format) if own[column].count() else ""
            for column, axis in axes.items()
        )
        lines.append((Cell(impl, kind="impl"), len(own), *spans))
    page.table(("Fastest", "Cases", *(axis.name.capitalize() for axis in axes.values())), lines)
