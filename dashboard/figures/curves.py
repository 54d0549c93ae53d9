"""One measure against another, by implementation: sweeps, scatter plots and histories."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dashboard import palette
from dashboard.figures import parts
from dashboard.figures.parts import WIDTH, Scale
from dashboard.figures.render import INK, PAPER

_HEIGHT, _AXIS_ROOM, _LABEL_ROOM = 260, 44, 74


@dataclass(frozen=True)
class Plot:
    """`points` has impl, x and y. A line joins those with equal `series`; `low` and `high` bound y.

    A `size` is each mark's, in points.
    """

    points: pd.DataFrame
    x: Scale
    y: Scale
    title: str = ""
    ticks: Mapping[float, str] = field(default_factory=dict)  # replace the x axis's own
    rules: Mapping[str, float] = field(default_factory=dict)  # an x to mark, by implementation
    marks: Sequence[tuple[float, str | None]] = ()  # events: an x, and whose it is, if anyone's
    stressed: Collection[float] = ()  # of the `ticks`
    steps: bool = False  # each y holds until the next x


def draw(*plots: Plot) -> Figure:
    """The plots side by side, under one legend."""
    impls = palette.in_order(impl for plot in plots for impl in plot.points["impl"])
    top = parts.legend_height(len(impls)) + (18 if any(plot.title for plot in plots) else 0)
    figure = parts.sheet(_HEIGHT + _AXIS_ROOM + top)
    pitch = (WIDTH - 14) / len(plots)
    width = pitch - _LABEL_ROOM - 16
    for index, plot in enumerate(plots):
        axes = parts.panel(figure, index * pitch + _LABEL_ROOM, _AXIS_ROOM, width, _HEIGHT)
        heights = plot.points.filter(["y", "low", "high"]).to_numpy(float).ravel()
        parts.apply(axes, "x", plot.x, plot.points["x"], int(width / 62) + 1)
        parts.apply(axes, "y", plot.y, heights, 8)
        if plot.ticks:
            axes.set_xticks(list(plot.ticks), [parts.fit(label, 75) for label in plot.ticks.values()])
            ends = [*plot.ticks, *plot.points["x"]]
            axes.set_xlim(min(ends) - 0.6, max(ends) + 0.6)
            for x, label in zip(plot.ticks, axes.get_xticklabels(), strict=True):
                if x in plot.stressed:
                    label.set(weight="bold", color=INK)
        axes.set_title(parts.fit(plot.title, width, bold=True), fontsize="medium", weight="bold", y=1)
        for impl, points in plot.points.sort_values("x", kind="stable").groupby("impl", sort=False):
            if plot.steps:
                axes.step(
                    points["x"], points["y"], where="post", color=palette.colour(str(impl)), linewidth=1.8
                )
            else:
                _series(axes, str(impl), points)
        for impl, x in plot.rules.items():
            axes.axvline(x, color=palette.colour(impl), linestyle=":")
        for x, whose in plot.marks:
            colour = palette.colour(whose) if whose else palette.NEUTRAL
            axes.axvline(
                x, color=colour, linestyle="--" if whose else "-", linewidth=1, zorder=1 + bool(whose)
            )
    parts.legend(figure, [parts.key_of(impl) for impl in impls])
    return figure


def _series(axes: Axes, impl: str, points: pd.DataFrame) -> None:
    colour, x = palette.colour(impl), points["x"].to_numpy(float)
    if "series" in points:
        for _, line in points.groupby("series"):
            if len(line) > 1:
                axes.plot(line["x"].to_numpy(), line["y"].to_numpy(), color=colour, linewidth=1.5)
    if "low" in points:
        axes.vlines(x, points["low"], points["high"], color=colour, linewidth=1, alpha=0.6)
    if "size" in points:
        sizes, shape = points["size"] ** 2, palette.marker(impl)
        layer = 3 + 1 / len(points)  # the rarest on top, where no other mark hides it
        axes.scatter(x, points["y"], sizes, colour, marker=shape, edgecolors=PAPER, lw=0.6, zorder=layer)
        return
    size = 7.5 if len(points) < 60 else 3.5
    axes.plot(x, points["y"].to_numpy(), palette.marker(impl), color=colour, ms=size, mec=PAPER, mew=0.4)
