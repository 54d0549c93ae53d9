"""Speed-ups over stock, as a lane for each op and implementation and a panel for each phase."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import lanes
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.palette import in_order
from dashboard.views.common import Record, entered, records
from suites.model.cases import PHASES
from suites.results import advice, ranking

_SCALE = Scale("speed over stock torch (×, log scale; right is faster)", words.times, mark=1)


def draw(page: Canvas, title: str, rows: pd.DataFrame, place: Callable[[str, str], tuple[str, str]]) -> None:
    """`place` gives the heading and the name of the lane for an op and an implementation."""
    rows = entered(ranking.slim(rows))
    # The dense rows of a case about sparse gradients only repeat other cases.
    unlike = rows["sparse"].notna() & ~rows["sparse_gradient"].eq(True)
    rows = rows[~ranking.is_unsummed(rows) & ~(unlike & (not unlike.all()))]
    if rows.empty:
        return
    entries: dict[tuple[str, str, str], list[Record]] = {}
    for row in records(rows[["suite", "impl", "phase", "status", "ruled_out", "speedup"]]):
        entries.setdefault((row["suite"], row["impl"], row["phase"]), []).append(row)
    suites, impls = list(rows["suite"].unique()), in_order(rows["impl"])
    drawn = [
        _lane(*place(*key[:2]), entries[key])
        for key in sorted(entries, key=lambda key: (suites.index(key[0]), impls.index(key[1])))
    ]
    phases = rows["phase"].unique()
    panels = [words.spaced(phase) for phase in dict.fromkeys([*PHASES, *phases]) if phase in phases]
    page.figure(title, partial(lanes.draw, drawn, _SCALE, panels=panels))


def caption(rows: pd.DataFrame) -> str:
    bags = advice.special_bags(rows)
    return "Small dots are cases. The large mark and the number are their geometric mean." + (
        f" The means for bags include {bags}." if bags else ""
    )


def _lane(group: str, name: str, rows: list[Record]) -> Lane:
    first, speedups = rows[0], np.array([row["speedup"] for row in rows if row["status"] == "ok"], float)
    mean = np.nan if first["ruled_out"] else ranking.geomean(speedups)
    if first["ruled_out"]:
        text = "ruled out"
    elif not len(speedups):
        text = words.spaced(first["status"])
    else:
        text = "no baseline" if np.isnan(mean) else words.times(mean)
    panel, impl, bad = words.spaced(first["phase"]), first["impl"], first["ruled_out"]
    return Lane(group, name, mean, text, points=speedups, panel=panel, impl=impl, bad=bad)
