"""From a drawing to an image file that reads well on light and on dark pages."""

import io
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from dashboard import words
from dashboard.palette import BAD

Drawing = Callable[[], Figure]

PAPER, INK, FAINT, RULE = "#ffffff", "#262730", "#636773", "#dfe1e6"
_IN_THE_DARK = {PAPER: "#171614", INK: "#f0f1f4", FAINT: "#a8adb8", RULE: "#3a3935", BAD.lower(): "#ff7f5e"}
FONT_SIZE = 9.5

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a trace's name is a $
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "embedlab",
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "font.size": FONT_SIZE,
    "figure.facecolor": PAPER,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.facecolor": PAPER,
    "savefig.bbox": None,
    "axes.facecolor": "none",
    "axes.edgecolor": RULE,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": RULE,
    "legend.frameon": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
}
_LOCK = threading.Lock()  # pages run on threads, and matplotlib's settings are global


@contextmanager
def styled() -> Iterator[None]:
    with _LOCK, mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws an SVG's text
        yield


def render(drawing: Drawing, kind: str, caption: Sequence[str] = ()) -> bytes:
    """A caption, whose first line is a title, goes above a picture that leaves its page."""
    buffer, metadata = io.BytesIO(), {"Date": None} if kind == "svg" else None
    with styled():
        figure = drawing()
        frame = _add_caption(figure, caption) if caption else None
        figure.savefig(buffer, format=kind, dpi=160, metadata=metadata, bbox_inches=frame)
    return _with_dark_theme(buffer.getvalue()) if kind == "svg" else buffer.getvalue()


def _add_caption(figure: Figure, caption: Sequence[str]) -> Bbox:
    """Returns the frame, in inches, that holds both."""
    title, *rest = (textwrap.wrap(words.plain(line), 115) for line in caption)
    lines = [*title, *(line for part in rest for line in part)]
    (width, height), pitch = figure.get_size_inches(), 0.2
    for place, line in enumerate(lines):
        style: dict[str, Any] = {"weight": "bold"} if place < len(title) else {"color": FAINT}
        figure.text(0.005, 1 + (len(lines) - place - 0.5) * pitch / height, line, **style)
    return Bbox.from_bounds(0, 0, width, height + (len(lines) + 0.5) * pitch)


def _with_dark_theme(svg: bytes) -> bytes:
    """An embedded SVG follows its page's colour scheme, so one image serves both themes."""
    rules = "".join(
        f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
        for light, dark in _IN_THE_DARK.items()
        for part in ("fill", "stroke")
    )
    return svg.replace(
        b"</svg>", f"<style>@media (prefers-color-scheme: dark){{{rules}}}</style></svg>".encode()
    )
