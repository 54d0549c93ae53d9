"""Time two sides in fresh pairs of processes, and spend further pairs only on undecided cases."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from scipy.stats import trim_mean

from suites.comparison.sides import Side, workers
from suites.devices import host
from suites.engine.process import WorkerProcess
from suites.model.cases import Case, Task
from suites.model.config import Notify
from suites.model.errors import Failed
from suites.results.paired import LOOKS, Timing, judge

TURN_S = 0.0001  # short, so that both sides meet the same moment of a machine's drifting speed
SHARE_S = 0.005  # of turns, for each process of a pair
FEWEST_TURNS, MOST_TURNS = 8, 64
LONG_CALL_S = 0.005  # such a call refills the caches by itself, so its turns need no warming
DRIFT = 0.05  # between the two halves of a pair's turns


@dataclass
class Contest:
    """One implementation on one case, base against head."""

    case: Case
    impl: str
    sequential: bool = False  # the sides cannot be on the device together, so one follows the other
    log_ratios: list[float] = field(default_factory=list)  # one for each pair
    seconds: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))  # by side, then pair
    log_drifts: list[float] = field(default_factory=list)  # a pair's late log ratio less its early one
    drifts: bool = False
    cost_s: float = 0.0
    timing: Timing = field(default_factory=lambda: Timing("inconclusive", "not timed"))
    failure: tuple[int, Failed] | None = None  # the side that failed while it was timed, and how


@dataclass
class _Pair:
    """What one pair of processes measures of a contest."""

    contest: Contest
    calls: int = 0  # in a turn; the same for both sides, since longer turns run warmer
    turns: int = 0
    warm: bool = True
    times: dict[int, list[float]] = field(default_factory=dict)  # by side


def time_in_pairs(
    sides: Sequence[Side], contests: Sequence[Contest], threshold: float, budget_s: float, progress: Notify
) -> None:
    """Fill in each contest's timing. Looks after the first must fit in the budget.

    What looks slower gets the second too: among many cases, the first look can prove little or nothing.
    """
    started = time.monotonic()
    undecided, pairs = list(contests), 0
    for look in LOOKS:
        if pairs:
            spent = time.monotonic() - started
            start_up_s = (spent - sum(contest.cost_s for contest in contests)) / pairs
            suspect = 1 + threshold if look == LOOKS[1] else math.inf
            undecided = _affordable(undecided, (budget_s - spent) / (look - pairs) - start_up_s, suspect)
        if undecided:
            progress(f"timing {len(undecided)} undecided, pairs {pairs + 1} to {look}")
        while undecided and pairs < look:
            _run_pair(sides, undecided)
            undecided = [contest for contest in undecided if not contest.failure]
            pairs += 1
        for contest in undecided:
            _decide(contest, len(contests), threshold)
        undecided = [contest for contest in undecided if contest.timing.verdict == "inconclusive"]
        if not undecided:
            return


def _decide(contest: Contest, cases: int, threshold: float) -> None:
    contest.timing, drift = (
        judge(contest.log_ratios, cases, threshold),
        judge(contest.log_drifts, cases, DRIFT),
    )
    contest.drifts = drift.verdict in ("slower", "faster")
    if contest.drifts and drift.ratio:
        remark = f"the ratio drifts by {drift.ratio - 1:+.0%} from a process's early calls to its late ones"
        contest.timing = contest.timing.adding(remark)


def _affordable(undecided: list[Contest], pair_s: float, suspect: float) -> list[Contest]:
    """Ratios over `suspect`, then the likeliest slowdowns that fit in a pair of `pair_s` seconds."""
    chosen = []
    for contest in sorted(undecided, key=lambda contest: -(contest.timing.ratio or 1)):
        cost_s = contest.cost_s / len(contest.log_ratios)
        if cost_s <= pair_s or (contest.timing.ratio or 1) > suspect:
            chosen.append(contest)
            pair_s -= cost_s
        else:
            contest.timing = contest.timing.adding("a larger --budget would add pairs")
    return chosen


def _run_pair(sides: Sequence[Side], contests: Sequence[Contest]) -> None:
    # A random order varies what the heap holds. A case's implementations stay together, to share inputs.
    places = {contest.case.id: random.random() for contest in contests}
    pairs = [_Pair(contest) for contest in sorted(contests, key=lambda contest: places[contest.case.id])]
    _serve(sides, (0, 1), [pair for pair in pairs if not pair.contest.sequential])
    for side in random.sample((0, 1), 2):
        _serve(sides, (side,), [p for p in pairs if p.contest.sequential and not p.contest.failure])
    for pair in pairs:
        if not pair.contest.failure:
            base, head = pair.times[0], pair.times[1]
            ratios = [math.log(h / b) for b, h in zip(base, head, strict=True)]
            pair.contest.log_ratios.append(float(trim_mean(ratios, 0.25)))  # no interrupted turn moves that
            half = len(ratios) // 2
            pair.contest.log_drifts.append(median(ratios[half:]) - median(ratios[:half]))
            for kept, taken in zip(pair.contest.seconds, (base, head), strict=True):
                kept.append(median(taken))


def _serve(sides: Sequence[Side], present: Sequence[int], waiting: list[_Pair]) -> None:
    while waiting:
        order = random.sample(present, len(present))  # even who is forked first is left to chance
        with workers([sides[index] for index in order]) as started:
            processes, healthy = dict(zip(order, started, strict=True)), True
            while waiting and healthy:  # after a failure the rest get new processes
                pair, begun = waiting.pop(), time.monotonic()
                healthy = _take_turns(sides, processes, pair)
                pair.contest.cost_s += time.monotonic() - begun


def _take_turns(sides: Sequence[Side], processes: dict[int, WorkerProcess], pair: _Pair) -> bool:
    contest = pair.contest
    try:
        for side, process in processes.items():
            process.send("prepare", Task(contest.case, (contest.impl,)), sides[side].planted)
        call_s = 0.0
        for side in processes:
            call_s, pair.times[side] = max(call_s, processes[side].receive()), []
        if not pair.turns:
            pair.calls, pair.warm = math.ceil(TURN_S / call_s), call_s < LONG_CALL_S
            pair.turns = min(max(round(SHARE_S / (pair.calls * call_s)), FEWEST_TURNS), MOST_TURNS)
        with _one_core(sides[0].settings.threads == 1) as cores:
            for side in processes:
                processes[side].call("pin", cores)
            for _ in range(pair.turns // 2):
                order = random.sample(list(processes), len(processes))
                for side in (*order, *reversed(order)):
                    pair.times[side].append(processes[side].call("turn", pair.calls, pair.warm))
    except Failed as error:
        if error.status == "out_of_memory" and not contest.sequential:  # the other side may have taken it
            contest.sequential = True
        else:
            contest.failure = (side, error)
        return False
    return True


@contextmanager
def _one_core(wanted: bool) -> Iterator[set[int]]:
    """A core for both sides to share. The command joins them, so that it never idles between turns."""
    allowed = host.allowed_cores()
    host.pin(chosen := {random.choice(sorted(allowed))} if wanted and allowed else allowed)
    try:
        yield chosen
    finally:
        host.pin(allowed)
