"""Statistics and turn-taking, on samples that the tests make up."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from suites.devices import Sample
from suites.engine.floor import add_floor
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
