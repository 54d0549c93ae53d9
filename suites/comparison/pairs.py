"""Time two sides in fresh pairs of processes, and spend further pairs only on undecided cases."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from suites.cases import Case
from suites.comparison.cores import one_core
from suites.comparison.launcher import Process, ProcessFailed
from suites.comparison.sides import Harness, Side
from suites.comparison.statistics import LOOKS, Timing, judge
from suites.store import Row

TURN_S = 0.0001  # short, so that both sides meet the same moment of a machine's drifting speed
SHARE_S = 0.005  # of turns, for each process of a pair
FEWEST_TURNS, MOST_TURNS = 8, 64


@dataclass
class Contest:
    """One implementation on one case, base against head."""

    case: Case
    impl: str
    log_ratios: list[float] = field(default_factory=list)  # one for each pair
    seconds: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))  # by side, then pair
    cost_s: float = 0.0
    timing: Timing = field(default_factory=lambda: Timing("inconclusive", "not timed"))
    failure: tuple[int, Row] | None = None  # the side that failed while it was timed, and how


def race(
    harness: Harness,
    sides: Sequence[Side],
    contests: Sequence[Contest],
    threshold: float,
    budget_s: float,
    progress: Callable[[str], object],
) -> None:
    """Fill in each contest's timing. The first look always runs; later ones must fit in the budget."""
    started = time.monotonic()
    undecided, pairs = list(contests), 0
    for look in LOOKS:
        if pairs:
            spent = time.monotonic() - started
            start_up_s = (spent - sum(contest.cost_s for contest in contests)) / pairs
            undecided = _affordable(undecided, (budget_s - spent) / (look - pairs) - start_up_s)
        if undecided:
            progress(f"timing {len(undecided)} undecided, pairs {pairs + 1} to {look}")
        while undecided and pairs < look:
            _run_pair(harness, sides, undecided)
            undecided = [contest for contest in undecided if not contest.failure]
            pairs += 1
        for contest in undecided:
            contest.timing = judge(contest.log_ratios, len(contests), threshold)
        undecided = [contest for contest in undecided if contest.timing.verdict == "inconclusive"]
        if not undecided:
            return


def _affordable(undecided: list[Contest], pair_s: float) -> list[Contest]:
    """The contests that fit in a pair of `pair_s` seconds, the likeliest slowdowns first."""
    chosen = []
    for contest in sorted(undecided, key=lambda contest: -(contest.timing.ratio or 1)):
        cost_s = contest.cost_s / len(contest.log_ratios)
        if cost_s <= pair_s:
            chosen.append(contest)
            pair_s -= cost_s
        else:
            contest.timing = contest.timing.adding("a larger --budget would add pairs")
    return chosen


def _run_pair(harness: Harness, sides: Sequence[Side], contests: Sequence[Contest]) -> None:
    # A random order varies what the heap holds. A case's implementations stay together, to share inputs.
    places = {contest.case.id: random.random() for contest in contests}
    waiting = sorted(contests, key=lambda contest: places[contest.case.id])
    while waiting:
        order = random.sample((0, 1), 2)  # even who is forked first is left to chance
        with harness.processes([sides[index] for index in order]) as started:
            processes = dict(zip(order, started, strict=True))
            while waiting:
                contest = waiting.pop()
                begun = time.monotonic()
                _take_turns(harness, sides, processes, contest)
                contest.cost_s += time.monotonic() - begun
                if contest.failure:
                    break  # the rest get a new pair


def _take_turns(
    harness: Harness, sides: Sequence[Side], processes: dict[int, Process], contest: Contest
) -> None:
    timeout = harness.settings.timeout
    times: tuple[list[float], list[float]] = ([], [])
    try:
        for side, process in processes.items():
            process.send("prepare", contest.case, contest.impl, sides[side].planted.get(contest.case.id))
        call_s = 0.0
        for side in processes:
            call_s = max(call_s, processes[side].receive(timeout))
        calls = math.ceil(TURN_S / call_s)  # the same for both, since longer turns run warmer
        turns = min(max(round(SHARE_S / (calls * call_s)), FEWEST_TURNS), MOST_TURNS)
        with one_core(harness.settings.threads == 1) as cores:
            for side in processes:
                processes[side].call("pin", cores, timeout=timeout)
            for _ in range(turns // 2):
                first, second = random.sample((0, 1), 2)
                for side in (first, second, second, first):
                    times[side].append(processes[side].call("turn", calls, timeout=timeout))
    except ProcessFailed as error:
        contest.failure = (side, error.row)
        return
    contest.log_ratios.append(_middle_mean([math.log(h / b) for b, h in zip(*times, strict=True)]))
    for kept, taken in zip(contest.seconds, times, strict=True):
        kept.append(median(taken))


def _middle_mean(values: list[float]) -> float:
    """The mean of the middle half, which an interrupted turn does not move."""
    quarter = len(values) // 4
    return fmean(sorted(values)[quarter:-quarter])
