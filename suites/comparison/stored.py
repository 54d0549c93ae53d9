"""Compare two stored runs."""

from typing import Any

import pandas as pd

from suites.comparison.errors import ComparisonError
from suites.comparison.gates import Row
from suites.comparison.statistics import DEFAULT_THRESHOLD, Timing, classify
from suites.comparison.table import Key, tabulate

# A run's interval cannot see its own process's bias, which reaches 13% on a shared machine.
PROCESS_BIAS = 0.15


def compare_runs(
    base: pd.DataFrame, head: pd.DataFrame, threshold: float = DEFAULT_THRESHOLD
) -> pd.DataFrame:
    """The comparison table of two runs, each given as its rows."""
    before, after = _keyed(base), _keyed(head)
    shared = [key for key in after if key in before]
    unlike = {key: _unlike_machines(before[key], after[key]) for key in shared}
    withheld = {key: unlike[key] + _differences(before[key], after[key], "allocator") for key in shared}
    timings = {
        key: _timing(before[key], after[key], withheld[key], threshold)
        for key in shared
        if before[key]["status"] == after[key]["status"] == "ok"
    }
    notes = [
        "These times are unpaired, which is weaker evidence than comparing commits: "
        f"each interval is widened by {PROCESS_BIAS:.0%} for the bias of a single process."
    ]
    if causes := sorted({cause for found in withheld.values() for cause in found}):
        notes.append(f"Time verdicts are withheld: {'; '.join(causes)}. Digests still compare.")
    return tabulate(
        before,
        after,
        timings,
        method="stored",
        threshold=threshold,
        notes=notes,
        like_for_like=not any(unlike.values()),
    )


def _keyed(run: pd.DataFrame) -> dict[Key, Row]:
    if run.empty or run["run_id"].nunique() != 1:
        raise ComparisonError("each side must hold the rows of exactly one run")
    rows: list[Any] = run.astype(object).where(run.notna(), None).to_dict("records")
    return {
        (row["case"], row["impl"]): row | {"label": row["run_id"], "time_s": row.get("time_median_s")}
        for row in rows
    }


def _unlike_machines(base: Row, head: Row) -> list[str]:
    return _differences(base, head, "device_name", "threads") or _differences(
        base, head, "hardware_fingerprint"
    )


def _differences(base: Row, head: Row, *columns: str) -> list[str]:
    return [
        f"{column} differs ({base.get(column)} against {head.get(column)})"
        for column in columns
        if base.get(column) != head.get(column)
    ]


def _timing(base: Row, head: Row, unlike: list[str], threshold: float) -> Timing:
    if unlike:
        return Timing("inconclusive", f"time withheld: {', '.join(unlike)}")
    if base.get("input_digest") != head.get("input_digest"):
        return Timing("inconclusive", "time withheld: not the same inputs")
    if not all(row.get(name) for row in (base, head) for name in ("time_s", "time_low_s", "time_high_s")):
        return Timing("inconclusive", "a run holds no time for it")
    low = head["time_low_s"] / base["time_high_s"] / (1 + PROCESS_BIAS)
    high = head["time_high_s"] / base["time_low_s"] * (1 + PROCESS_BIAS)
    return classify(head["time_s"] / base["time_s"], low, high, threshold)
