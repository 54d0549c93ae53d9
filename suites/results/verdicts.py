"""The one rule that says faster, slower or too close to call, and the intervals that it reads from rows."""

from typing import TYPE_CHECKING

import numpy as np

from suites.model.config import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    import pandas as pd

FASTER, SLOWER, CLOSE = "faster", "slower", "too close to call"
Z = 1.96  # standard deviations in a 95% interval
# The standard deviation of a row's log time between processes, where that was not measured.
USUAL_SPREAD = 0.05


def decide(ratio: float, low: float | None, high: float | None, threshold: float = DEFAULT_THRESHOLD) -> str:
    """FASTER or SLOWER if the ratio is past the threshold and its interval excludes 1, and else CLOSE.

    ratio      one time over another, so that below 1 is faster; for a speed-up, pass the reciprocals
    low, high  its interval; the ratio itself where it is exact, and None or NaN where it is unknown
    threshold  the least change that counts, as a share
    """
    if low is not None and low > 1 and ratio > 1 + threshold:
        return SLOWER
    if high is not None and high < 1 and ratio < 1 / (1 + threshold):
        return FASTER
    return CLOSE


def within(ratio: float, margin: float, threshold: float = DEFAULT_THRESHOLD) -> str:
    """`decide`, for an interval that reaches `margin` to each side of the ratio's logarithm."""
    return decide(ratio, ratio * np.exp(-margin), ratio * np.exp(margin), threshold)


def margins(rows: "pd.DataFrame") -> "pd.Series":
    """Half the width of the 95% interval of each row's log time, over samples and processes."""
    sampling = np.log(rows["time_high_s"].astype(float) / rows["time_low_s"].astype(float)) / 2
    return np.hypot(sampling.fillna(0), Z * USUAL_SPREAD)


def between(pairs: "pd.DataFrame", own: str, other: str) -> "pd.DataFrame":
    """`ratio`, `ratio_low`, `ratio_high` and `verdict` of one side's time over the other's, in each pair.

    pairs       rows merged with rows, each with its `time_median_s` and `margin`
    own, other  the suffixes of the two sides' columns
    """
    ratio = pairs[f"time_median_s{own}"] / pairs[f"time_median_s{other}"]
    reach = np.exp(np.hypot(pairs[f"margin{own}"], pairs[f"margin{other}"]))
    found = pairs[[]].assign(ratio=ratio, ratio_low=ratio / reach, ratio_high=ratio * reach)
    return found.assign(verdict=[decide(*row) for row in found.to_numpy(float)]).astype({"verdict": "str"})
