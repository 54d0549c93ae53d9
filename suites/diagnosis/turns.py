"""Pairs of processes, the step as written and under a remedy, until their ratio is known well enough.

Each process has a bias of its own, mostly from how many pages its heap gives back and faults in again. More
steps in one process do not remove it. More processes do.
"""

import math
import random
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from statistics import fmean, geometric_mean, stdev
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from scipy.special import stdtrit

from suites.diagnosis.subject import Subject
from suites.diagnosis.worker import Start
from suites.results.diagnoses import Outcome

_TIGHT = 0.05  # half the width of an interval of the log ratio
_WARM_STEPS, _TIMED_STEPS = 3, 4  # at least
_ALIKE = 0.05  # how far two windows' mean sizes of a step may differ
_SLOW_STEP_S, _SLOW_STEPS = 0.5, 2  # a slower step varies less, so fewer are timed


@dataclass(frozen=True)
class Effort:
    """After the least pairs, more follow while the interval is wide, up to either limit."""

    least_pairs: int
    most_pairs: int
    most_s: float
    warm_s: float = 0  # of each process, before its clock starts
    timed_s: float = 0
    plain: bool = False  # see Workers.run

    def timed_steps(self, step_s: float) -> int:
        return max(_SLOW_STEPS if step_s > _SLOW_STEP_S else _TIMED_STEPS, math.ceil(self.timed_s / step_s))


SURVEY = Effort(2, 3, 15, warm_s=0.2, timed_s=0.3)
CONFIRMATION = Effort(5, 20, 30, warm_s=0.7, timed_s=1.0, plain=True)


@dataclass(frozen=True)
class Window:
    """The steps that a process takes off the clock, and then on it."""

    warm: int
    timed: int

    @classmethod
    def within(cls, steps: int, step_s: float, effort: Effort) -> "Window":
        """A script's steps differ from each other, so both sides time the same ones. One is left to weigh."""
        warm = min(max(_WARM_STEPS, math.ceil(effort.warm_s / step_s)), steps // 3)
        return cls(warm, min(effort.timed_steps(step_s), steps - warm - 1))

    @classmethod
    def comparable(cls, warm: int, written: int, remedied: int, sizes: list[int]) -> "tuple[Window, Window]":
        """The nearest to so many timed steps for each side, of a script whose steps have these sizes.

        A side that is at least twice as fast goes on for longer, if its steps stay as large on average.
        """
        means = [total / number for number, total in enumerate(accumulate(sizes[warm:-1]), 1)]
        shared = min(written, len(means))
        size, longer = means[shared - 1], range(shared, min(remedied, len(means)) + 1)
        alike = [steps for steps in longer if abs(means[steps - 1] - size) < _ALIKE * size]
        return cls(warm, shared), cls(warm, max(alike) if alike and remedied >= 2 * written else shared)

    def __str__(self) -> str:
        return f"steps {self.warm + 1} to {self.warm + self.timed}"


@dataclass(frozen=True)
class Turn:
    seconds: float  # of one step
    contended: bool
    peak_bytes: int | None


Side = Callable[[int], Turn]  # takes the turn of the pair with this number


def take_turn(length: Window | Effort, weighs: bool, start: Start) -> Turn:
    """In a worker. The steps are timed together, as a loop runs them: a GPU is awaited only at both ends."""
    # Forks of one parent start from one heap, whose luck must not pass for the step's.
    padding = [bytes(random.SystemRandom().randint(1, 2**power)) for power in range(9, 17)]
    subject = start()
    with subject.context():
        window = _warm_up(subject, length)
        steps = partial(_repeat, subject.run, window.timed)
        work: Any = SimpleNamespace(run=steps, context=nullcontext, reset=lambda: None, wall_clock=True)
        sample = subject.device.sample(work, 1)
        subject.model.zero_grad()  # a script is paused with its gradients still there
        peak = subject.device.peak_bytes(subject.run) if weighs else None
    del padding
    return Turn(
        sample.seconds / window.timed, bool(sample.contended), peak or None
    )  # 0 under a second profiler


def _warm_up(subject: Subject, length: Window | Effort) -> Window:
    subject.run()  # which may compile, or move the model
    subject.device.open()
    if isinstance(length, Window):
        _repeat(subject.run, length.warm - 1)
        return length
    started, last_s = perf_counter(), 0.0
    while subject.taken < _WARM_STEPS or perf_counter() - started < length.warm_s:
        before = perf_counter()
        subject.run()
        subject.device.synchronize()
        last_s = perf_counter() - before
    return Window(subject.taken, length.timed_steps(last_s))


def _repeat(run: Callable[[], None], times: int) -> None:
    for _ in range(times):
        run()


def paired(outcome: Outcome, written: Side, remedied: Side, effort: Effort) -> Outcome:
    """The geometric mean of the pairs' ratios, with Student's 95% interval."""
    before: list[Turn] = []
    after: list[Turn] = []
    started, sides = perf_counter(), [(written, before), (remedied, after)]
    for pair in range(effort.most_pairs):
        for side, taken in random.SystemRandom().sample(sides, 2):  # the seeded generator is the user's
            taken.append(side(pair))
        if pair + 1 < effort.least_pairs:
            continue
        logs = [math.log(a.seconds / b.seconds) for a, b in zip(before, after, strict=True)]
        margin = stdtrit(pair, 0.975) * stdev(logs) / math.sqrt(len(logs))
        if (margin <= _TIGHT and pair > 1) or perf_counter() - started > effort.most_s:
            break
    speedup, low, high = (math.exp(fmean(logs) + offset) for offset in (0, -margin, margin))
    time_s, baseline_s = (geometric_mean(turn.seconds for turn in taken) for taken in (after, before))
    timed = replace(outcome, time_s=time_s, baseline_s=baseline_s, peak_bytes=after[0].peak_bytes)
    return replace(timed, speedup=speedup, speedup_low=low, speedup_high=high, pairs=len(after))
