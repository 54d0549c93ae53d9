"""The main chart: a labelled lane for each measurement, under a heading for each group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dashboard import palette
from dashboard.figures import parts
from dashboard.figures.parts import LINE, WIDTH, Scale
from dashboard.figures.render import FAINT, INK, PAPER

_AXIS_ROOM = 42
_LOW_PLOT = 115  # a few lanes spread out to fill this height


@dataclass(frozen=True)
class Lane:
    group: str
    name: str
    value: float = np.nan
    text: str = ""  # the figure in words, or why there is none
    low: float = np.nan
    high: float = np.nan
    points: Sequence[float] | np.ndarray = ()  # what `value` summarises
    panel: str = ""
    impl: str | None = None  # whose colour it takes, if not `name`'s
    bad: bool = False


def draw(lanes: Sequence[Lane], scale: Scale, *, bars: bool = False, panels: Sequence[str] = ()) -> Figure:
    """Panels stand side by side and share lanes."""
    headings, places = _places(lanes)
    depth = max(places.values()) + 0.8
    panels = list(panels or dict.fromkeys(lane.panel for lane in lanes))
    line = min(max(_LOW_PLOT / depth, LINE), 1.6 * LINE)
    tall = depth * line > 330  # the axis at the foot may be off the screen, so it is repeated above
    top = 6 + 20 * any(panels) + 30 * tall
    figure = parts.sheet(top + depth * line + _AXIS_ROOM)
    left = min(max(parts.text_width(lane.name) for lane in lanes), 280) + 22
    most = 0.42 * (WIDTH - left) / len(panels)
    texts = {title: [lane.text for lane in lanes if lane.panel == title] for title in panels}
    rights = [min(max(map(parts.text_width, own), default=0), most) + 22 for own in texts.values()]
    width = (WIDTH - left - sum(rights)) / len(panels)
    values = [value for lane in lanes for value in (lane.value, lane.low, lane.high, *lane.points)]

    def write(x: float, place: float, words: str, **style: str) -> None:
        y = (_AXIS_ROOM + (depth - place) * line) / (figure.get_figheight() * 72)
        figure.text(x / WIDTH, y, words, va="center_baseline", **style)  # type: ignore[arg-type]

    for group, place in headings.items():
        write(2, place, parts.fit(group, WIDTH - 10, bold=True), weight="bold")
    for (_, name), place in places.items():
        write(12, place, parts.fit(name, left - 20))
    for index, title in enumerate(panels):
        start, right = left + index * width + sum(rights[:index]), rights[index]
        axes = parts.panel(figure, start, _AXIS_ROOM, width, depth * line)
        parts.apply(axes, "x", scale, values, int(width / (50 if len(panels) == 1 else 36)) + 1)
        axes.set(ylim=(depth, 0), yticks=[], xlabel="")
        axes.tick_params(axis="x", labeltop=tall, pad=3)
        axes.spines["left"].set_visible(False)
        for place in headings.values():  # keeps the grid out of the headings
            axes.axhspan(place - 0.9, place + 0.5, color=PAPER, linewidth=0, zorder=1.5)
        if title:
            write(
                start + width / 2,
                (-24 if tall else -10) / line,
                parts.fit(title, width + 30, bold=True),
                ha="center",
                weight="bold",
            )
        own = [(lane, places[lane.group, lane.name]) for lane in lanes if lane.panel == title]
        _marks(axes, own, bars)
        for lane, place in own:
            colour = palette.BAD if lane.bad else FAINT if np.isnan(lane.value) else INK
            write(start + width + 8, place, parts.fit(lane.text, right - 14), color=colour)
    for place in [depth + 27 / line] + [(12 - top) / line] * tall:
        write((left + WIDTH - rights[-1]) / 2, place, scale.label, ha="center")
    return figure


def _places(lanes: Sequence[Lane]) -> tuple[dict[str, float], dict[tuple[str, str], float]]:
    """How many lines down each heading and each lane stands."""
    groups: dict[str, dict[str, None]] = {}
    for lane in lanes:
        groups.setdefault(lane.group, {})[lane.name] = None
    headings, places, line = {}, {}, 0.6
    for group, names in groups.items():
        if group:
            headings[group] = line
            line += 1.05
        for name in names:
            places[group, name] = line
            line += 1
        line += 0.45
    return headings, places


def _marks(axes: Axes, lanes: Sequence[tuple[Lane, float]], bars: bool) -> None:
    by_impl: dict[str, list[tuple[Lane, float]]] = {}
    for lane, place in lanes:
        by_impl.setdefault(lane.impl or lane.name, []).append((lane, place))
    for impl, own in by_impl.items():
        colour = palette.colour(impl)
        value, low, high, y = np.array([(lane.value, lane.low, lane.high, place) for lane, place in own]).T
        if bars:
            _segments(axes, np.zeros_like(value), value, y, colour, 9)
        else:
            axes.plot(
                value, y, palette.marker(impl), color=colour, markersize=7.5, mec=PAPER, mew=0.6, zorder=3
            )
        if np.isfinite(low).any():
            _segments(axes, low, high, y, INK if bars else colour, 1.5)
        if points := [(x, place + _jitter(i)) for lane, place in own for i, x in enumerate(lane.points)]:
            axes.plot(*zip(*points, strict=True), "o", color=colour, markersize=3.4, alpha=0.55, mew=0)


def _segments(
    axes: Axes, start: np.ndarray, end: np.ndarray, y: np.ndarray, colour: str, width: float
) -> None:
    xs = np.column_stack([start, end, np.full(len(y), np.nan)]).ravel()
    axes.plot(xs, y.repeat(3), color=colour, linewidth=width, solid_capstyle="butt")


def _jitter(index: int) -> float:
    return 0.6 * ((0.5 + index * 0.618) % 1 - 0.5)
