"""The one rule that says faster, slower or too close to call, and the intervals that it reads from rows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from suites.model.config import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    import pandas as pd

FASTER, SLOWER, CLOSE = "faster", "slower", "too close to call"
RULE = (
    f"A gap counts if it is over {DEFAULT_THRESHOLD:.0%} and larger than the noise between samples and "
    "between processes. Anything else is too close to call."
)
Z = 1.96  # standard deviations in a 95% interval
# A row that is timed again is judged after every process, which would let a 95% interval fail far more
# often than one time in twenty. So it gets a 99% one.
_Z_AGAIN = 2.58
# The standard deviation of a row's log time between processes, where its run did not measure that: against
# the other rows of its case, and alone. docs/method.md says how both were measured.
USUAL_SPREAD, USUAL_SPREAD_ALONE = 0.05, 0.12
_USUAL_WEIGHT = 4  # in processes. A spread from two or three of them is too rough to trust by itself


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
    """Half the width of the interval of each row's log time, against the other rows of its case.

    Those took turns with it, so whatever slowed a whole process is no part of this.
    """
    usual, processes = rows["usual_spread"].astype(float).fillna(USUAL_SPREAD), _processes(rows)
    again = margin_over(processes, rows["process_spread"].astype(float).fillna(usual), usual)
    return again.where(processes > 1, np.hypot(_stored_margins(rows), Z * usual))


def margins_alone(rows: "pd.DataFrame") -> "pd.Series":
    """The same against a row of another case or another run, which was timed at another moment."""
    stored = _stored_margins(rows)  # which span the processes, if there were several
    return stored.where(_processes(rows) > 1, np.hypot(stored, Z * USUAL_SPREAD_ALONE))


def margin_over(processes: Any, spread: Any, usual: Any) -> Any:
    """Of a mean over `processes`, whose own `spread` is drawn towards the `usual` one. Takes arrays too."""
    variance = (_USUAL_WEIGHT * usual**2 + (processes - 1) * spread**2) / (_USUAL_WEIGHT + processes - 1)
    return _Z_AGAIN * np.sqrt(variance / processes)


def between(pairs: "pd.DataFrame", own: str, other: str) -> "pd.DataFrame":
    """`ratio`, `ratio_low`, `ratio_high` and `verdict` of one side's time over the other's, in each pair.

    pairs       rows merged with rows, each with its `time_median_s` and `margin`
    own, other  the suffixes of the two sides' columns
    """
    ratio = pairs[f"time_median_s{own}"] / pairs[f"time_median_s{other}"]
    reach = np.exp(np.hypot(pairs[f"margin{own}"], pairs[f"margin{other}"]))
    found = pairs[[]].assign(ratio=ratio, ratio_low=ratio / reach, ratio_high=ratio * reach)
    return found.assign(verdict=[decide(*row) for row in found.to_numpy(float)]).astype({"verdict": "str"})


def of_totals(own: "pd.DataFrame", other: "pd.DataFrame") -> str:
    """The verdict on the sum of some rows' times over the sum of others'."""
    totals = [rows["time_median_s"].sum() for rows in (own, other)]
    errors = [np.linalg.norm(rows["time_median_s"] * rows["margin"]) for rows in (own, other)]
    return within(totals[0] / totals[1], np.linalg.norm(np.divide(errors, totals)).item())


def _processes(rows: "pd.DataFrame") -> "pd.Series":
    return rows["processes"].astype(float).fillna(1)


def _stored_margins(rows: "pd.DataFrame") -> "pd.Series":
    return (rows["time_high_s"].astype(float) / rows["time_low_s"].astype(float)).map(np.log).fillna(0) / 2
