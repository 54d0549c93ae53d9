"""Pairs of turns, the step as written and under a remedy, until their ratio is known well enough."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter

from suites.diagnosis.subject import Subject
from suites.engine.timing import median_interval
from suites.results.diagnoses import Outcome

Turn = Callable[[], float]  # gives the seconds of one step

_MOST_PAIRS = 200
_TIGHT = 0.04  # half an interval's width, over its median
_TURN_S = 0.06
# A step finds the other side's data in the caches and its own heap given back. So a turn opens with untimed
# steps for this long, unless one step is longer still and would hardly notice.
_SETTLING_S = 0.15


@dataclass(frozen=True)
class Effort:
    """Pairs go on to both least amounts. Until the interval is tight, they go on to both most."""

    least_pairs: int
    least_s: float
    most_pairs: int
    most_s: float


SURVEY = Effort(6, 1.0, 6, 2.0)  # with fewer than 6 pairs, a median has no 95% interval
CONFIRMATION = Effort(10, 5.0, 20, 12.0)


def paired(outcome: Outcome, written: Turn, remedied: Turn, effort: Effort) -> Outcome:
    before: list[float] = []
    after: list[float] = []
    started = perf_counter()
    for pairs in range(1, _MOST_PAIRS + 1):
        sides = [(written, before), (remedied, after)]
        for turn, seconds in random.SystemRandom().sample(sides, 2):  # the seeded generator is the user's
            seconds.append(turn())
        speedup, low, high = median_interval([a / b for a, b in zip(before, after, strict=True)])
        spent_s, tight = perf_counter() - started, high - low <= 2 * _TIGHT * speedup
        if tight and pairs >= effort.least_pairs and spent_s > effort.least_s:
            break
        if pairs >= effort.most_pairs and spent_s > effort.most_s:
            break
    timed = replace(outcome, time_s=median(after), baseline_s=median(before), pairs=len(after))
    return replace(timed, speedup=speedup, speedup_low=low, speedup_high=high)


def turn_of(subject: Subject, busy: list[bool]) -> Turn:
    """`busy` learns whether each turn waited for a core."""
    seconds = subject.device.sample(subject, 1).seconds

    def turn() -> float:
        nonlocal seconds
        if settling := round(_SETTLING_S / seconds):
            subject.device.sample(subject, settling, watched=False)
        sample = subject.device.sample(subject, math.ceil(_TURN_S / seconds))
        busy.append(bool(sample.contended))
        return (seconds := sample.seconds)

    return turn
