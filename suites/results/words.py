"""Numbers and names as a reader wants them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

MISSING = "n/a"
MB = 1e6


def number(value: float) -> str:
    """Three significant digits, without an exponent unless it saves space."""
    if not math.isfinite(value) or 0 < abs(value) < 1e-3:
        return f"{value:.2g}"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    if pd.isna(value):
        return MISSING
    scale, unit = next((entry for entry in units if abs(value) >= 0.9995 * entry[0]), units[-1])
    return f"{number(value / scale)} {unit}"


def seconds(value: float) -> str:
    return _scaled(value, [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]) if value else "0"


def size(value: float) -> str:
    return _scaled(value, [(1e9, "GB"), (MB, "MB"), (1e3, "kB"), (1, "B")])


def times(ratio: float) -> str:
    return MISSING if pd.isna(ratio) else f"{ratio:.2g}×" if ratio < 1 else f"{number(ratio)}×"


def percent(share: float) -> str:
    return MISSING if pd.isna(share) else f"{number(100 * share)}%"


def change(ratio: float) -> str:
    """Of a later time over an earlier."""
    if ratio < 0.1:  # which might round to "100% less"
        return f"is {times(1 / ratio)} as fast"
    return f"takes {ratio - 1:.0%} longer" if ratio > 1 else f"takes {1 - ratio:.0%} less time"


def span(values: pd.Series, show: Callable[[float], str] = times) -> str:
    """From the least to the greatest, or one figure where they read alike."""
    return " to ".join(dict.fromkeys(map(show, (values.min(), values.max()))))


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" + ("" if n == 1 else "s")


def listing(names: Iterable[str], joint: str = "and") -> str:
    *first, last = names
    return f"{', '.join(first)} {joint} {last}" if first else last


def spaced(name: str) -> str:
    return name.replace("_", " ")


def spread_of(samples: Any) -> float:
    """The width of the middle half of the samples, as a share of their median."""
    if samples is None or len(samples) < 2:
        return np.nan
    low, median, high = np.percentile(samples, [25, 50, 75])
    return float((high - low) / median)


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
