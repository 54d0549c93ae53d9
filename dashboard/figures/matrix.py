"""Implementation by case, with a mark in each cell for every determinism check."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from dashboard import palette, words
from dashboard.figures import parts
from dashboard.figures.parts import WIDTH
from dashboard.figures.render import FAINT, FONT_SIZE, RULE
from suites.results import MEASURED

_LINE, _HEADER = 18, 62
_MARKS = {
    True: ("same bits", palette.GOOD, "o"),
    False: ("bits differ", palette.BAD, "X"),
    None: ("not checked", palette.NEUTRAL, "_"),
}


def draw(rows: pd.DataFrame, checks: Mapping[str, str]) -> Figure:
    """`rows` has a `label` for each case. `checks` gives each column of flags a name, led by its letter."""
    cases = rows.drop_duplicates("case")
    lines = {case: (index + 0.5) * _LINE for index, case in enumerate(cases["case"])}
    impls = palette.in_order(rows["impl"])
    depth, top = len(lines) * _LINE, _HEADER + parts.legend_height(len(_MARKS))
    figure = parts.sheet(depth + top + 4)
    axes = parts.panel(figure, 0, 4, WIDTH, depth + top)
    axes.set(xlim=(0, WIDTH), ylim=(depth, -top))
    axes.set_axis_off()
    left = min(
        max(parts.text_width(words.plain(label)) for label in [*cases["label"], *checks.values()]) + 14, 290
    )
    pitch = min((WIDTH - left) / len(impls), 130)
    step = min(15, pitch / (len(checks) + 0.6))
    offsets = {column: (index - (len(checks) - 1) / 2) * step for index, column in enumerate(checks)}
    centres = {impl: left + (index + 0.5) * pitch for index, impl in enumerate(impls)}

    axes.hlines(range(0, depth + 1, _LINE), 0, left + pitch * len(impls), color=RULE, linewidth=0.8)
    axes.text(2, -6, "\n".join(checks.values()), va="bottom", color=FAINT)
    for label, y in zip(cases["label"], lines.values(), strict=True):
        axes.text(2, y, parts.fit(label, left - 8), va="center")
    for impl, x in centres.items():
        wrapped = textwrap.wrap(words.plain(impl), 13 if pitch > 75 else 9, break_long_words=False)
        wrapped = [*wrapped[:2], "".join(wrapped[2:])]
        shrink = min(1, max(pitch / 72, 0.7))
        header = "\n".join(parts.fit(part, (pitch - 2) / shrink) for part in wrapped if part)
        axes.text(x, -23, header, ha="center", va="bottom", size=FONT_SIZE * shrink)
        axes.plot([x - 0.42 * pitch, x + 0.42 * pitch], [-19, -19], color=palette.colour(impl), linewidth=3)
        for column, name in checks.items():
            axes.text(x + offsets[column], -4, name[0], ha="center", color=FAINT, size="small")

    spots = defaultdict(list)
    for row in rows[["case", "impl", "status", *checks]].to_dict("records"):
        x, y = centres[row["impl"]], lines[row["case"]]
        if row["status"] not in MEASURED:
            status = parts.fit(words.spaced(row["status"]), 1.15 * pitch)
            axes.text(x, y, status, ha="center", va="center", color=FAINT, size="small")
            continue
        for column, offset in offsets.items():
            spots[None if pd.isna(row[column]) else bool(row[column])].append((x + offset, y))
    for flag, places in spots.items():
        _, colour, marker = _MARKS[flag]
        axes.plot(*zip(*places, strict=True), marker, color=colour, markersize=8 if flag is False else 6)
    parts.legend(figure, list(_MARKS.values()))
    return figure
