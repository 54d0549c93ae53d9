"""What a comparison's counts would hide: its largest change, and the cases that slowed for everyone."""

import math
from collections.abc import Iterator

import pandas as pd

from suites.results import verdicts, words


def sentences(timed: pd.DataFrame, large: float) -> Iterator[str]:
    """`timed` are a comparison's rows that have a ratio. A slowdown for everyone must be past `large`."""
    ratio, limit = timed["ratio"], 1 + timed["threshold"]
    slower = timed[ratio > limit].nlargest(1, "ratio")
    faster = timed[timed["verdict"] == verdicts.FASTER].nsmallest(1, "ratio")
    if len(slower):
        yield f"The largest slowdown: {_change(slower.iloc[0])}"
    if len(faster) and not (slower["ratio"] * faster["ratio"].iloc[0] >= 1).any():
        yield f"The largest gain: {_change(faster.iloc[0])}"

    # As measured, since a control divides this away.
    cases = (timed["head_time_s"] / timed["base_time_s"]).groupby(timed["case"]).agg(["min", "count"])
    if len(slowed := cases.loc[(cases["count"] > 1) & (cases["min"] > 1 + large), "min"]):
        more = f" All slowed on {words.count(len(slowed) - 1, 'other case')} too." * (len(slowed) > 1)
        least = f"{slowed.max() - 1:.0%}"
        yield f"On {slowed.idxmax()}, every implementation compared takes at least {least} longer.{more}"


def _change(row: pd.Series) -> str:
    decided = row["verdict"] in (verdicts.FASTER, verdicts.SLOWER)
    doubt = "" if decided else f", but {row['reason']}"
    measured = row["head_time_s"] / row["base_time_s"]
    controlled = row["method"] == "stored" and not math.isclose(row["ratio"], measured)
    change = words.change(row["ratio"]) + " relative to stock" * controlled
    return f"{row['impl']} on {row['case']} {change}{doubt}."
