"""Statistics and turn-taking, on samples that the tests make up."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from suites.devices import Sample
from suites.engine import timing
from suites.engine.floor import LARGE, Sweeps, add_floor
from suites.engine.timing import MAX_ROUNDS, MIN_ROUNDS, median_interval, time_trials
from suites.model.measurement import Bandwidth, Measurement


@dataclass(frozen=True)
class Entrant:
    name: str
    works = (None,)
    mutates = False

    @property
    def impl(self):
        return SimpleNamespace(name=self.name)


@pytest.fixture(autouse=True)
def only_made_up_time(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", lambda: 0)


def race(turn, names="ab"):
    times = time_trials([Entrant(name) for name in names], 1e-3, turn, budget_s=3600)
    return {entrant.name: vars(taken) for entrant, taken in times.items()}


@pytest.mark.parametrize("size", [8, 40])
def test_the_interval_covers_the_true_median(size):
    draws = np.random.default_rng(0).lognormal(size=(2000, size))
    covered = np.mean([low <= 1 <= high for _, low, high in map(median_interval, draws.tolist())])
    assert 0.945 < covered < 0.999


def test_steady_times_stop_early_and_noisy_ones_do_not():
    assert len(race(lambda *_: Sample(1, 1))["a"]["samples_s"]) == MIN_ROUNDS
    ticks = count()
    assert len(race(lambda *_: Sample(1 + next(ticks), 1))["a"]["samples_s"]) == MAX_ROUNDS


def test_turns_are_equal_and_in_random_order():
    order = []

    def turn(entrant, calls):
        order.append(entrant.name)
        return Sample(len(order), 1)

    race(turn)
    assert set(Counter(zip(order[::2], order[1::2], strict=True))) == {("a", "b"), ("b", "a")}


def test_a_fast_op_is_called_many_times_a_sample():
    assert race(lambda *_: Sample(1e-5, 1e-5))["a"]["calls_per_sample"] == 100


@pytest.mark.parametrize(("seconds", "cold_calls"), [(1e-3, 40), (1e-4, 40), (1e-5, 300)])
def test_a_slow_start_is_warmed_away(seconds, cold_calls):
    made = count()

    def turn(_, calls):
        taken = np.mean([seconds * (1.3 if next(made) < cold_calls else 1) for _ in range(calls)])
        return Sample(taken, taken)

    row = race(turn, "a")["a"]
    assert row["time_high_s"] == pytest.approx(seconds) and row["drift"] is None


def test_a_slow_op_is_not_warmed_for_long():
    made = count(1)
    timing.warm_up(lambda: next(made) and Sample(0.06, 0.06))
    assert next(made) == 3


def test_drift_is_flagged_and_noise_is_not():
    ticks = count()
    assert race(lambda *_: Sample(1 + next(ticks) / 50, 1), "a")["a"]["drift"] > 2
    noise = np.random.default_rng(0).lognormal(0, 0.1, (500, 40))
    assert sum(timing.drift(samples) is not None for samples in noise.tolist()) <= 3
    cooling = noise**0.3 * np.where(np.arange(40) < 20, 1.3, 1)
    assert np.median([timing.drift(samples) for samples in cooling.tolist()]) == pytest.approx(
        1 / 1.3, abs=0.01
    )


def test_throttled_samples_are_dropped():
    ticks = count()
    row = race(
        lambda *_: (
            Sample(9, 9, throttles=["power_cap"]) if next(ticks) % 3 == 0 else Sample(1, 2, throttles=[])
        ),
        "a",
    )["a"]
    assert set(row["samples_s"]) == {1} and row["wall_median_s"] == 2
    assert (row["throttled_samples"], row["throttle_reasons"]) == (2, "power_cap")


def test_a_gpu_that_always_throttles_is_still_timed():
    row = race(lambda *_: Sample(9, 9, throttles=["power_cap"]))["a"]
    assert row["throttled_samples"] == len(row["samples_s"]) == MIN_ROUNDS


def test_an_op_that_fails_midway_gets_no_time():
    ticks = count()
    assert list(
        race(lambda entrant, _: None if next(ticks) > 8 and entrant.name == "a" else Sample(1, 1))
    ) == ["b"]


def test_the_floor_adds_reading_and_writing():
    found, dense = Measurement("ok"), SimpleNamespace(coalesces=False, impl=SimpleNamespace(sparse=False))
    add_floor(found, dense, (20, 15), Bandwidth(10, 5, 7))
    assert (found.floor_s, found.floor_bytes) == (5, 35)


def test_a_large_cases_bandwidth_is_that_of_its_own_rounds():
    slowness, at_start = [1], Bandwidth(1, 2, 3)
    device = SimpleNamespace(name="cpu", free_bytes=lambda: 2**40, seconds=lambda sweep: slowness[0])
    large, small = (
        Sweeps(device, SimpleNamespace(kernels=False), (size, size)) for size in (LARGE // 2, LARGE // 4)
    )
    slowness[0] = 4
    time_trials([Entrant("a")], 1e-3, lambda *_: Sample(1, 1), 3600, large.take_turn)
    assert large.bandwidth(at_start) == Bandwidth(LARGE / 4, LARGE / 4, 3)
    assert small.bandwidth(at_start) == at_start
