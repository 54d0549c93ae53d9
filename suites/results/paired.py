"""Time verdicts from the log ratios of paired processes.

The interval inverts Wilcoxon's signed-rank test. With the same code on both sides a pair's log ratio is
symmetric about zero, which is all that the test assumes, so its error rate is exact however heavy the
noise's tails are. That rate is divided in advance among the cases and the planned looks at each of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from suites.results import verdicts

FALSE_ALARM_RATE = 0.01  # of a whole comparison calling anything slower when nothing is
LOOKS = (16, 24, 36, 54, 80)  # pairs after which a case may be decided


@dataclass(frozen=True)
class Timing:
    """A time verdict. Ratios are the head's time over the base's."""

    verdict: str
    reason: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    pairs: int = 0

    def adding(self, remark: str) -> "Timing":
        return replace(self, reason=f"{self.reason}; {remark}")


def classify(ratio: float, low: float, high: float, threshold: float, pairs: int = 0) -> Timing:
    """The rule's verdict with its reason. One that is too close to call is `same` or `inconclusive`."""
    limit, percent = 1 + threshold, f"{100 * threshold:g}%"
    verdict = verdicts.decide(ratio, low, high, threshold)
    if verdict == verdicts.SLOWER:
        reason = f"takes {ratio - 1:.1%} longer, and the whole interval is above 1"
    elif verdict == verdicts.FASTER:
        reason = f"takes {1 - ratio:.1%} less time, and the whole interval is below 1"
    elif 1 / limit <= low and high <= limit:
        verdict, reason = "same", f"the whole interval is within {percent}"
    else:
        verdict, reason = "inconclusive", f"a change of {percent} is neither shown nor ruled out"
    return Timing(verdict, reason, ratio, low, high, pairs)


def judge(log_ratios: Sequence[float], cases: int, threshold: float) -> Timing:
    """The verdict on one of `cases` cases, from the last planned look that its pairs reach."""
    pairs = max((look for look in LOOKS if look <= len(log_ratios)), default=0)
    if not pairs:
        return Timing("inconclusive", f"fewer than {LOOKS[0]} pairs", pairs=len(log_ratios))
    values = np.asarray(log_ratios[:pairs])
    averages = np.sort(np.add.outer(values, values)[np.triu_indices(pairs)]) / 2
    ratio = math.exp(np.median(averages))  # the Hodges-Lehmann estimate
    rank = int(np.searchsorted(_signed_rank_cdf(pairs), FALSE_ALARM_RATE / (cases * len(LOOKS)), "right"))
    if not rank:
        return Timing("inconclusive", f"{pairs} pairs are too few among {cases} cases", ratio, pairs=pairs)
    return classify(ratio, math.exp(averages[rank - 1]), math.exp(averages[-rank]), threshold, pairs)


@cache
def _signed_rank_cdf(pairs: int) -> np.ndarray:
    """The exact null distribution of the sum of positive ranks, which SciPy does not expose."""
    mass = np.ones(1)
    for rank in range(1, pairs + 1):
        mass = (np.pad(mass, (0, rank)) + np.pad(mass, (rank, 0))) / 2
    return np.cumsum(mass)
