"""One time for a row that was timed in several processes."""

from collections.abc import Mapping, Sequence

import numpy as np

from suites.model.measurement import Row, Times
from suites.results import verdicts

ENOUGH = 6  # processes, for their spread to mean something
_TRIMMED = 0.3  # the share of processes left out at each end: some meet a burst of other work
_FEWEST_SPREADS = 8  # rows, for their median to describe the machine


def add(rows: Sequence[Row], taken: Mapping[str, Times]) -> None:
    """Update the timed `rows` of one case with what one more process has `taken` of each implementation."""
    for row in rows:
        earlier = row["process_times_s"] or [row["time_median_s"]]
        row["process_times_s"] = [*earlier, taken[row["impl"]].time_median_s]
    logs = np.log([row["process_times_s"] for row in rows])
    count, controlled = logs.shape[1], len(rows) > 1
    # What slows a whole process is taken out first, as in one sweep of Tukey's median polish.
    slowness = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
    levels, spreads = _trimmed(logs - slowness * controlled)
    # The columns of the samples describe one process. It is the more typical of the newest and the one held.
    held = np.log([np.median(row["samples_s"]) for row in rows])
    renew = np.abs(logs[:, -1] - levels).sum() < np.abs(held - levels).sum()
    # Without the polish, each row's spread is that of its own times.
    reaches = np.exp(verdicts.margin_over(count, _trimmed(logs)[1], verdicts.USUAL_SPREAD_ALONE))
    for row, time, spread, reach in zip(rows, np.exp(levels), spreads, reaches, strict=True):
        newest = taken[row["impl"]]
        kept = {"process_times_s": row["process_times_s"], **_throttling(row, newest)}
        row |= (vars(newest) if renew else {}) | kept
        row |= {"time_median_s": time, "time_low_s": time / reach, "time_high_s": time * reach}
        row |= {"processes": count, "process_spread": spread * _lost_to_polish(rows) if controlled else None}
        if row["clock"] == "wall":
            row["wall_median_s"] = time


def usual_spread(rows: Sequence[Row]) -> float | None:
    """The median of the rows' spreads between processes, or None if too few were measured."""
    spreads = [row["process_spread"] for row in rows if row["process_spread"] and row["processes"] >= ENOUGH]
    return float(np.median(spreads)) if len(spreads) >= _FEWEST_SPREADS else None


def _trimmed(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each line's trimmed mean, and the deviation that gives its standard error (Tukey and McLaughlin's)."""
    ordered, count = np.sort(values), values.shape[1]
    cut = int(_TRIMMED * count)
    middle = ordered[:, cut : count - cut]
    winsorized = ordered.clip(middle[:, :1], middle[:, -1:])
    return middle.mean(axis=1), winsorized.std(axis=1, ddof=1) * count / middle.shape[1]


def _lost_to_polish(rows: Sequence[Row]) -> float:
    """The slowness takes one of the rows' degrees of freedom, and so a part of each one's own noise."""
    return float(np.sqrt(len(rows) / (len(rows) - 1)))


def _throttling(row: Row, newest: Times) -> Row:
    """In all processes, since each one counts towards the time."""
    if newest.throttled_samples is None:
        return {name: row[name] for name in ("throttled_samples", "throttle_reasons")}
    reasons = {*(row["throttle_reasons"] or "").split(","), *(newest.throttle_reasons or "").split(",")}
    return {
        "throttled_samples": (row["throttled_samples"] or 0) + newest.throttled_samples,
        "throttle_reasons": ",".join(sorted(reasons - {""})) or None,
    }
