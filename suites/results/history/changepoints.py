"""Where noisy series step to a new level.

Each series is cut into the level pieces with the least squared error plus a penalty for each cut. That is
what ruptures' PELT minimises, solved here for all series at once. Unlike repeated halving, it also finds a
step that is soon undone. The penalty is the square of the t statistic that a cut must reach.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

SHORTEST = 2  # points of a level: one alone may be an accident
FALSE_STEPS = 0.3  # at most, on average in one call, if the noise is Gaussian
_LEAST_NOISE = 0.01
STRAY = 4  # standard deviations
_POOLED = 10  # the typical series' noise counts as this many points of each series
_PLAUSIBLE = 7.35  # variances of squared error: the places within it hold the step 95% of the time


@dataclass(frozen=True)
class Change:
    """Places count points, and a step at `place` lies just before that point."""

    start: int  # of the level before
    place: int
    stop: int  # past the level after
    earliest: int
    latest: int


def noise(values: np.ndarray) -> float:
    """The standard deviation of one point, from neighbours' differences, which few steps touch."""
    gaps = np.abs(np.diff(values)) / np.sqrt(2)
    usual = gaps[gaps <= STRAY * max(1.4826 * np.median(gaps), _LEAST_NOISE)]
    return max(float(np.sqrt(np.mean(usual**2))), _LEAST_NOISE)


def find(series: Sequence[np.ndarray]) -> list[list[Change]]:
    """The changes of each series, in order. Each has at least 2 * SHORTEST points, on a log scale."""
    if not series:
        return []
    sizes, own = np.array([len(values) for values in series]), np.array([noise(values) for values in series])
    # A short series may look quiet by luck, so it is moved towards the typical one, but only upwards.
    freedom, pooled = (sizes - 1) * 2 / 3, min(_POOLED, len(series) - 1)
    variance = np.maximum(own**2, (freedom * own**2 + pooled * np.median(own) ** 2) / (freedom + pooled))
    penalty = variance * stdtrit(freedom + pooled, FALSE_STEPS / (2 * sizes.sum())) ** 2
    sums = np.zeros((sizes.max() + 1, len(series)))
    for line, values in enumerate(series):
        sums[1 : len(values) + 1, line] = np.cumsum(
            _without_strays(values - values[0], variance[line] ** 0.5)
        )
    starts = _best_starts(sums, penalty)
    found = []
    for line, size in enumerate(sizes):
        cuts = [int(size)]
        while cuts[0]:
            cuts.insert(0, int(starts[cuts[0], line]))
        levels = zip(cuts, cuts[1:], cuts[2:], strict=False)
        found.append([_change(sums[:, line], *level, variance[line]) for level in levels])
    return found


def _without_strays(values: np.ndarray, deviation: float) -> np.ndarray:
    """Hampel's filter over three points, which removes a lone outlier and keeps a step sharp."""
    middle = np.pad(np.median([values[:-2], values[1:-1], values[2:]], axis=0), 1, "edge")
    return np.where(np.abs(values - middle) > STRAY * deviation, middle, values)


def _best_starts(sums: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """For the first n points of each series, where the last level of their best partition starts."""
    cost, starts = np.full(sums.shape, np.inf), np.zeros(sums.shape, int)
    cost[0] = 0
    for stop in range(SHORTEST, len(sums)):
        count = stop - SHORTEST + 1
        # The sum of squares is the same for every partition, so it is left out.
        options = cost[:count] - (sums[stop] - sums[:count]) ** 2 / (stop - np.arange(count))[:, None]
        starts[stop], cost[stop] = options.argmin(axis=0), options.min(axis=0) + penalty
    return starts


def _change(sums: np.ndarray, start: int, place: int, stop: int, variance: float) -> Change:
    cuts = np.arange(start + 1, stop)
    fit = (sums[cuts] - sums[start]) ** 2 / (cuts - start) + (sums[stop] - sums[cuts]) ** 2 / (stop - cuts)
    plausible = cuts[fit >= fit[place - start - 1] - _PLAUSIBLE * variance]
    return Change(start, place, stop, int(plausible[0]), int(plausible[-1]))
