import math

import numpy as np
import pytest
from scipy import stats

from suites.results import paired
from suites.results.paired import FALSE_ALARM_RATE, LOOKS, classify, judge


def sequential(values, cases, threshold):
    for look in LOOKS:
        timing = judge(values[:look], cases, threshold)
        if timing.verdict != "inconclusive":
            break
    return timing


def heavy_noise(rng, *shape):
    return 0.02 * rng.standard_t(3, (*shape, LOOKS[-1]))


def test_interval_ends_where_scipys_exact_test_starts_to_reject():
    values = np.random.default_rng(0).normal(0.05, 0.03, 24)
    timing = judge(values, 8, 0.03)
    level = FALSE_ALARM_RATE / (8 * len(LOOKS))
    for end, outward, side in ((timing.low, -1e-9, "greater"), (timing.high, 1e-9, "less")):
        outside, inside = (
            stats.wilcoxon(values - math.log(end) - step, alternative=side, method="exact").pvalue
            for step in (outward, -outward)
        )
        assert outside <= level < inside


def test_error_rate_holds_over_looks_and_cases(monkeypatch):
    # A large rate and no threshold make errors common enough to count.
    monkeypatch.setattr(paired, "FALSE_ALARM_RATE", 0.2)
    runs = heavy_noise(np.random.default_rng(1), 300, 8)

    def alarms(cases):
        return np.mean([any(sequential(x, cases, 0).verdict == "slower" for x in run) for run in runs])

    assert 0.05 < alarms(cases=8) <= 0.2
    assert alarms(cases=1) > 0.4  # the same data do break the bound without the correction


@pytest.mark.parametrize(("slowdown", "share"), [(0.05, 0.95), (0.10, 0.99)])
def test_slowdowns_are_caught(slowdown, share):
    runs = heavy_noise(np.random.default_rng(2), 200) + math.log1p(slowdown)
    assert np.mean([sequential(x, 8, 0.03).verdict == "slower" for x in runs]) >= share


def test_same_needs_evidence():
    noise = np.random.default_rng(3).normal(size=LOOKS[-1])
    assert sequential(0.01 * noise, 8, 0.03).verdict == "same"
    assert sequential(0.3 * noise, 8, 0.03).verdict == "inconclusive"


def test_only_planned_looks_count():
    assert judge([0.5] * 15, 1, 0.03).verdict == "inconclusive"
    assert judge([0.5] * 23, 1, 0.03).pairs == 16


def test_many_cases_need_more_pairs():
    assert judge([0.5] * 16, 1000, 0.03).verdict == "inconclusive"
    assert judge([0.5] * 24, 1000, 0.03).verdict == "slower"


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.05, 1.01, 1.09), "slower"),
        ((0.9, 0.85, 0.99), "faster"),
        ((1.02, 1.015, 1.025), "same"),
        ((1.02, 1.01, 1.04), "inconclusive"),
        ((1.2, 0.99, 1.4), "inconclusive"),
    ],
)
def test_classify(interval, verdict):
    assert classify(*interval, threshold=0.03).verdict == verdict
