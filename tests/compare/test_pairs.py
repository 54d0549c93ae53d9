"""The schedule of pairs and turns, against processes that report made-up times."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from suites.comparison import load
from suites.comparison.pairs import Contest, time_in_pairs
from suites.devices import cpu
from suites.model.cases import Case, Workload
from suites.model.errors import Failed
from suites.results.paired import LOOKS


class ScriptedSide:
    """It is its own worker. A case's name says how the head behaves."""

    settings, planted = SimpleNamespace(threads=1), None

    def __init__(self, name):
        self.head, self.pairs, self.calls = name == "head", 0, Counter()

    def worker(self):
        self.pairs += 1
        return self

    start = wait_until_ready = close = lambda self: None

    def send(self, method, task, planted):
        self.name, self.turns = task.case.workload.name, 0

    def receive(self):
        if self.head and self.name == "dies" and self.pairs == 3:
            raise Failed("crashed", "the process died")
        return 2e-5 if self.head else 3e-5

    def call(self, method, calls, warm=True):
        if method == "pin":
            return None
        self.calls[self.name] += calls
        factor = {"slower": 1.1, "faster": 0.8, "noisy": np.exp(np.sin(self.pairs))}.get(self.name, 1)
        if self.name == "warming":
            self.turns += 1
            factor = 1.3 if self.turns < 20 else 1
        return factor if self.head else 1


def run(names, budget_s=1e9, sequential=False):
    sides = [ScriptedSide("base"), ScriptedSide("head")]
    contests = {
        name: Contest(Case("gather", Workload(name, 1, 1, 1), "forward"), "embedlab", sequential)
        for name in names
    }
    time_in_pairs(sides, list(contests.values()), 0.03, budget_s, lambda text: None)
    return sides, contests


@pytest.mark.parametrize("sequential", [False, True])
def test_only_undecided_cases_get_more_pairs_and_turns_are_equal(sequential):
    (base, head), contests = run(["slower", "faster", "same", "noisy"], sequential=sequential)
    assert {name: (c.timing.verdict, c.timing.pairs) for name, c in contests.items()} == {
        "slower": ("slower", LOOKS[0]),
        "faster": ("faster", LOOKS[0]),
        "same": ("same", LOOKS[0]),
        "noisy": ("inconclusive", LOOKS[-1]),
    }
    assert contests["slower"].timing.ratio == pytest.approx(1.1)
    assert base.pairs == head.pairs == LOOKS[-1]
    assert all(head.calls[name] == base.calls[name] > 0 for name in contests)


def test_a_ratio_that_drifts_within_each_process_is_flagged():
    contests = run(["warming", "slower", "noisy"])[1]
    assert [name for name, contest in contests.items() if contest.drifts] == ["warming"]
    assert "drifts by -23%" in contests["warming"].timing.reason


@pytest.mark.parametrize(("busy_s", "caution"), [(11, None), (19, "took 45% of its cores")])
def test_a_machine_is_busy_only_with_the_work_of_others(busy_s, caution, monkeypatch):
    now = SimpleNamespace(clock=0, busy=0, own=0)
    command = SimpleNamespace(children=lambda recursive: [], cpu_times=lambda: (1, 0, now.own, 0))
    monkeypatch.setattr(load, "time", SimpleNamespace(monotonic=lambda: now.clock))
    monkeypatch.setattr(load.host, "allowed_cores", lambda: {0, 1})
    monkeypatch.setattr(load.psutil, "Process", lambda: command)
    monkeypatch.setattr(load.psutil, "cpu_times", lambda percpu: [SimpleNamespace(user=now.busy / 2)] * 8)
    watch = load.Load()
    now.clock, now.busy, now.own = 10, busy_s, 10
    assert [caution in text for text in watch.cautions()] == [True] * bool(caution)


def test_the_budget_stops_at_a_planned_look():
    timing = run(["noisy"], budget_s=0)[1]["noisy"].timing  # which looks slower at first
    assert (timing.verdict, timing.pairs) == ("inconclusive", LOOKS[1])
    assert "--budget" in timing.reason


def test_a_slowdown_among_many_cases_is_caught_with_no_budget_left():
    contests = run(["slower", *map(str, range(200))], budget_s=0)[1]
    assert contests.pop("slower").timing.verdict == "slower"
    assert {contest.timing.pairs for contest in contests.values()} == {LOOKS[0]}


def test_a_crash_while_timing_costs_only_its_case():
    contests = run(["dies", "same"])[1]
    side, failure = contests["dies"].failure
    assert (side, failure.status) == (1, "crashed")
    assert len(contests["same"].log_ratios) == LOOKS[0]


def test_a_planted_slowdown_burns_its_share(monkeypatch):
    ticks = iter(np.arange(10_000.0))
    monkeypatch.setattr(cpu, "perf_counter", lambda: next(ticks))
    cpu.spin_after(lambda: [next(ticks) for _ in range(1000)], lambda: None, 0.05)
    assert next(ticks) == pytest.approx(1050, abs=5)
