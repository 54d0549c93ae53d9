"""Equal turns in random order, until each median is known well enough."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import count
from statistics import fmean, median
from time import perf_counter

import numpy as np
from scipy.special import bdtr, ndtri

from suites.devices import Sample
from suites.engine.trial import Trial
from suites.model.cases import BATCHES
from suites.model.measurement import Times

MIN_ROUNDS, MAX_ROUNDS = 2 * BATCHES, 200
_FEWEST_SAMPLES = 6  # with fewer, a median has no 95% interval
TIGHT = 0.015  # half the interval's width, over the median
# A warm-up lasts for both so many calls and so long, but a slow op is cut off.
WARM_CALLS, WARM_S, LONGEST_WARM_S = 48, 0.005, 0.1
DRIFT = 0.1  # between the first and the last third of the samples
_DRIFT_CHANCE = 0.001  # of so steady a trend, in samples that have none

Turn = Callable[[Trial, int], Sample | None]  # takes one sample of so many calls; None if that failed


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The median and its 95% interval from order statistics, which assumes no distribution."""
    ordered, size = sorted(values), len(values)
    cut = max(0, int((bdtr(range(size), size, 0.5) <= 0.025).sum()) - 1)
    return median(ordered), ordered[cut], ordered[-1 - cut]


def time_trials(
    trials: Sequence[Trial],
    shortest_s: float,
    turn: Turn,
    budget_s: float,
    before_round: Callable[[], object] = lambda: None,
    warm_turn: Turn | None = None,
) -> dict[Trial, Times]:
    """The times of each trial whose turns all succeeded. `warm_turn` is a cheaper `turn`, to warm up with."""
    warm_turn = warm_turn or turn
    calls = {trial: each for trial in trials if (each := _calls_per_sample(trial, shortest_s, warm_turn))}
    samples: dict[Trial, list[Sample]] = {trial: [] for trial in calls}
    deadline = perf_counter() + budget_s
    for rounds in range(1, MAX_ROUNDS + 1):
        before_round()
        for trial in random.sample(list(samples), len(samples)):
            if sample := turn(trial, calls[trial]):
                samples[trial].append(sample)
            else:
                del samples[trial]
        if rounds < MIN_ROUNDS or rounds % BATCHES:  # every batch gets as many turns
            continue
        if perf_counter() > deadline or all(map(_is_settled, samples.values())):
            break
    return {trial: _times(taken, calls[trial]) for trial, taken in samples.items()}


def warm_up(call: Callable[[], Sample | None]) -> float | None:
    """The quickest of the calls, or None if one failed."""
    started, timed_s, quickest = perf_counter(), 0.0, math.inf
    for calls in count(1):
        if (sample := call()) is None:
            return None
        timed_s, quickest = timed_s + sample.wall_seconds, min(quickest, sample.seconds)
        # The work around a call, such as a reset, warms nothing, but must not make this endless.
        spent_s = max(timed_s, perf_counter() - started)
        if spent_s >= LONGEST_WARM_S or (calls >= WARM_CALLS and timed_s >= WARM_S):
            break
    return quickest


def drift(seconds: Sequence[float]) -> float | None:
    """The last third's median over the first's, if that is large and Mann-Kendall's test finds a trend."""
    size, third = len(seconds), max(1, len(seconds) // 3)
    ratio = median(seconds[-third:]) / median(seconds[:third])
    if 1 / (1 + DRIFT) <= ratio <= 1 + DRIFT:
        return None
    values = np.asarray(seconds)
    rises = np.triu(np.sign(values - values[:, None])).sum() * np.sign(ratio - 1)
    return (
        ratio if rises > -ndtri(_DRIFT_CHANCE) * math.sqrt(size * (size - 1) * (2 * size + 5) / 18) else None
    )


def _calls_per_sample(trial: Trial, shortest_s: float, turn: Turn) -> int | None:
    if (quickest := warm_up(lambda: turn(trial, 1))) is None:
        return None
    calls = 1 if trial.mutates else max(1, round(shortest_s / quickest))
    if calls == 1:
        return 1
    sample = turn(trial, calls)  # calls in a row are faster than one alone
    return max(1, round(shortest_s / sample.seconds)) if sample else None


def _usable(samples: list[Sample]) -> list[Sample]:
    """Throttled samples are dropped, unless the GPU is so steadily throttled that too few would remain."""
    free = [sample for sample in samples if not sample.throttles]
    return free if len(free) >= _FEWEST_SAMPLES else samples


def _is_settled(samples: list[Sample]) -> bool:
    seconds = [sample.seconds for sample in _usable(samples)]
    middle, low, high = median_interval(seconds)
    return high - low <= 2 * TIGHT * middle and drift(seconds) is None


def _times(samples: list[Sample], calls: int) -> Times:
    kept = _usable(samples)
    seconds, walls = [sample.seconds for sample in kept], [sample.wall_seconds for sample in kept]
    middle, low, high = median_interval(seconds)
    faults = [sample.page_faults for sample in kept if sample.page_faults is not None]
    contended = [sample.contended for sample in kept if sample.contended is not None]
    throttles = [sample.throttles for sample in samples if sample.throttles is not None]
    return Times(
        time_median_s=middle,
        time_low_s=low,
        time_high_s=high,
        clock="wall" if walls == seconds else "device",
        samples_s=seconds,
        wall_median_s=median(walls),
        wall_samples_s=None if walls == seconds else walls,
        calls_per_sample=calls,
        page_faults=fmean(faults) if faults else None,
        contended_samples=sum(contended) if contended else None,
        throttled_samples=sum(map(bool, throttles)) if throttles else None,
        throttle_reasons=",".join(sorted({name for names in throttles for name in names})) or None,
        drift=drift(seconds),
    )
