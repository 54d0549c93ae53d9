"""Text for pages and figures, beside the numbers that the terminal words alike."""

# ruff: noqa: F401
from typing import Any

import pandas as pd

from suites.results.words import (
    MB,
    MISSING,
    count,
    listing,
    number,
    one_line,
    percent,
    seconds,
    size,
    spaced,
    span,
    spread_of,
    times,
)


def share_of_stock(share: float) -> str:
    return "under 0.1%" if share < 0.001 else percent(share)


def plain(value: Any) -> str:
    """Any cell as one line of printable text."""
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    return one_line(str(value))


def shorten(text: str, limit: int) -> str:
    """Cut the middle out: names tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - (limit + 1) // 2 :]}"
