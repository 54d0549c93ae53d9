"""Axes, labels and legends. Layout is computed in points, which is faster than a layout engine."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullLocator

from dashboard import palette, words
from dashboard.figures.render import FONT_SIZE

WIDTH = 800  # points
LINE = 14


@dataclass(frozen=True)
class Scale:
    """What an axis measures."""

    label: str
    format: Callable[[float], str]
    log: bool = True
    mark: float | None = None  # a line to compare with, such as stock's 1x


def sheet(height: float) -> Figure:
    return Figure(figsize=(WIDTH / 72, height / 72))


def panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    total = figure.get_figheight() * 72
    return figure.add_axes((left / WIDTH, bottom / total, width / WIDTH, height / total))


@lru_cache(maxsize=4096)
def _advance(character: str, bold: bool) -> float:
    font = FontProperties(family="DejaVu Sans", size=FONT_SIZE, weight="bold" if bold else "normal")
    double, single = (
        text_to_path.get_text_width_height_descent(sample, font, ismath=False)[0]
        for sample in (f"|{character}|", "||")
    )
    return double - single


def text_width(text: str, bold: bool = False) -> float:
    return 1.04 * sum(_advance(character, bold) for character in text)


def fit(text: object, room: float, bold: bool = False) -> str:
    """`text` on one line, shortened until it fits."""
    whole = shown = words.shorten(words.plain(text), 200)
    while len(shown) > 4 and text_width(shown, bold) > room:
        shown = words.shorten(whole, len(shown) - 1)
    return shown


def apply(axes: Axes, side: str, scale: Scale, values: Iterable[float], most_ticks: int) -> None:
    """Fit the "x" or "y" axis to `values`, with few enough ticks that their labels stay apart."""
    known = np.array([*values, *([] if scale.mark is None else [scale.mark])], float)
    known = known[np.isfinite(known) & ((known > 0) | (not scale.log))]
    low, high = (known.min(), known.max()) if len(known) else (1.0, 1.0)
    if scale.log:
        margin = max((high / low) ** 0.05, 1.12)
        low, high = low / margin, high * margin
    else:
        low, high = min(low, 0), 1.04 * high or 1
    ticks = _ticks(low, high, most_ticks, scale.log)
    axes.set(**{f"{side}scale": "log" if scale.log else "linear"})
    axis = axes.xaxis if side == "x" else axes.yaxis
    axis.set_ticks(ticks, [scale.format(tick) for tick in ticks])
    axis.set_minor_locator(NullLocator())
    axis.set_tick_params(length=0, pad=5)
    axis.grid(True)
    axes.set(**{f"{side}lim": (low, high), f"{side}label": scale.label})
    if scale.mark is not None:
        line = axes.axvline if side == "x" else axes.axhline
        line(scale.mark, color=palette.NEUTRAL, linewidth=1, linestyle="--", zorder=1)


def _ticks(low: float, high: float, most: int, log: bool) -> list[float]:
    """The finest round values between the ends that are few enough."""
    locators: list[Locator] = [MaxNLocator(max(most - 1 - log, 2), steps=[1, 2, 5, 10])]
    if log and high / low >= 6:
        locators = [LogLocator(subs=subs, numticks=99) for subs in ((1, 2, 5), (1, 3))]
        locators.append(LogLocator(numticks=most))
    choices = [[float(t) for t in locator.tick_values(low, high) if low <= t <= high] for locator in locators]
    return next((ticks for ticks in choices if len(ticks) <= most), choices[-1])


def key_of(impl: str) -> tuple[str, str, str]:
    return impl, palette.colour(impl), palette.marker(impl)


def legend_height(entries: int) -> float:
    return 12 + (LINE + 1) * math.ceil(entries / 5)


def legend(figure: Figure, entries: Sequence[tuple[str, str, str]]) -> None:
    """Label, colour and marker of each entry, across the top of the figure."""
    handles = [Line2D([], [], color=colour, marker=marker, linestyle="") for _, colour, marker in entries]
    # Labels are set afterwards, because a legend drops those that begin with an underscore.
    box = figure.legend(handles, ["-"] * len(handles), loc="upper center", ncols=5, handletextpad=0.1)
    box.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)  # or it moves up onto a download's caption
    for label, (name, _, _) in zip(box.get_texts(), entries, strict=True):
        label.set_text(fit(name, 112 if len(entries) > 3 else 220))
