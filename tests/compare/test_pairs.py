"""The schedule of pairs and turns, against processes that report made-up times."""

from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from suites.cases import Case, Workload
from suites.comparison.launcher import ProcessFailed
from suites.comparison.pairs import Contest, race
from suites.comparison.sides import Side
from suites.comparison.statistics import LOOKS
from suites.devices import cpu

SIDES = [Side(name, None, "python") for name in ("base", "head")]


class Scripted:
    """A case's name says how the head behaves."""

    def __init__(self, side, pair, calls):
        self.head, self.pair, self.calls = side.name == "head", pair, calls

    def send(self, method, case, impl, planted):
        self.name = case.workload.name

    def receive(self, timeout):
        if self.head and self.name == "dies" and self.pair == 3:
            raise ProcessFailed("crashed", "the process died")
        return 2e-5 if self.head else 3e-5

    def call(self, method, calls, timeout):
        if method == "pin":
            return None
        self.calls[self.name, self.head] += calls
        factor = {"slower": 1.1, "faster": 0.8, "noisy": np.exp(np.sin(self.pair))}.get(self.name, 1)
        return factor if self.head else 1


class Harness:
    settings = SimpleNamespace(threads=1, timeout=1)

    def __init__(self):
        self.pairs, self.calls = 0, Counter()

    @contextmanager
    def processes(self, sides):
        self.pairs += 1
        yield [Scripted(side, self.pairs, self.calls) for side in sides]


def run(names, budget_s=1e9):
    harness = Harness()
    contests = {
        name: Contest(Case("gather", Workload(name, 1, 1, 1), "forward"), "embedlab") for name in names
    }
    race(harness, SIDES, list(contests.values()), 0.03, budget_s, lambda text: None)
    return harness, contests


def test_only_undecided_cases_get_more_pairs_and_turns_are_equal():
    harness, contests = run(["slower", "faster", "same", "noisy"])
    assert {name: (c.timing.verdict, c.timing.pairs) for name, c in contests.items()} == {
        "slower": ("slower", LOOKS[0]),
        "faster": ("faster", LOOKS[0]),
        "same": ("same", LOOKS[0]),
        "noisy": ("inconclusive", LOOKS[-1]),
    }
    assert contests["slower"].timing.ratio == pytest.approx(1.1)
    assert harness.pairs == LOOKS[-1]
    assert all(harness.calls[name, True] == harness.calls[name, False] > 0 for name in contests)


def test_the_budget_stops_at_a_planned_look():
    timing = run(["noisy"], budget_s=0)[1]["noisy"].timing
    assert (timing.verdict, timing.pairs) == ("inconclusive", LOOKS[0])
    assert "--budget" in timing.reason


def test_a_crash_while_timing_costs_only_its_case():
    contests = run(["dies", "same"])[1]
    assert contests["dies"].failure == (1, {"status": "crashed", "reason": "the process died"})
    assert len(contests["same"].log_ratios) == LOOKS[0]


def test_a_planted_slowdown_burns_its_share(monkeypatch):
    ticks = iter(np.arange(10_000.0))
    monkeypatch.setattr(cpu, "perf_counter", lambda: next(ticks))
    cpu.spin_after(lambda: [next(ticks) for _ in range(1000)], lambda: None, 0.05)
    assert next(ticks) == pytest.approx(1050, abs=5)
