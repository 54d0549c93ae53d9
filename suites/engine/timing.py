"""Equal turns in random order, until each median is known well enough."""

import random
from collections.abc import Callable, Sequence
from statistics import fmean, median
from time import perf_counter

from scipy.special import bdtr

from suites.devices import Sample
from suites.engine.trial import Trial
from suites.model.cases import BATCHES
from suites.model.measurement import Times

MIN_ROUNDS, MAX_ROUNDS = 2 * BATCHES, 200
_FEWEST_SAMPLES = 6  # with fewer, a median has no 95% interval
TIGHT = 0.015  # half the interval's width, over the median
_WARM_S = 5e-3  # a call this long is warm already, from the repeats that tested its bits

Turn = Callable[[Trial, int], Sample | None]  # takes one sample of so many calls; None if that failed


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The median and its 95% interval from order statistics, which assumes no distribution."""
    ordered, count = sorted(values), len(values)
    cut = max(0, int((bdtr(range(count), count, 0.5) <= 0.025).sum()) - 1)
    return median(ordered), ordered[cut], ordered[-1 - cut]


def time_trials(
    trials: Sequence[Trial], shortest_s: float, turn: Turn, budget_s: float
) -> dict[Trial, Times]:
    """The times of each trial whose turns all succeeded."""
    calls = {trial: count for trial in trials if (count := _warm_up(trial, shortest_s, turn))}
    samples: dict[Trial, list[Sample]] = {trial: [] for trial in calls}
    deadline = perf_counter() + budget_s
    for rounds in range(1, MAX_ROUNDS + 1):
        for trial in random.sample(list(samples), len(samples)):
            if sample := turn(trial, calls[trial]):
                samples[trial].append(sample)
            else:
                del samples[trial]
        if rounds < MIN_ROUNDS or rounds % BATCHES:  # every batch gets as many turns
            continue
        if perf_counter() > deadline or all(map(_is_tight, samples.values())):
            break
    return {trial: _times(taken, calls[trial]) for trial, taken in samples.items()}


def _warm_up(trial: Trial, shortest_s: float, turn: Turn) -> int | None:
    """Run the batches, and choose how many calls make a sample."""
    times = []
    for _ in trial.works:
        if (sample := turn(trial, 1)) is None:
            return None
        times.append(sample.seconds)
        if sample.seconds > _WARM_S:
            break
    calls = 1 if trial.mutates else max(1, round(shortest_s / min(times)))
    if calls == 1:
        return 1
    sample = turn(trial, calls)  # calls in a row are faster than one alone
    return max(1, round(shortest_s / sample.seconds)) if sample else None


def _usable(samples: list[Sample]) -> list[Sample]:
    """Throttled samples are dropped, unless the GPU is so steadily throttled that too few would remain."""
    free = [sample for sample in samples if not sample.throttles]
    return free if len(free) >= _FEWEST_SAMPLES else samples


def _is_tight(samples: list[Sample]) -> bool:
    middle, low, high = median_interval([sample.seconds for sample in _usable(samples)])
    return high - low <= 2 * TIGHT * middle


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
    )
