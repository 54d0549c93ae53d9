"""What one measuring process does for its side."""

import math
import mmap
import os
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from suites import plugins, registry
from suites.cases import BATCHES, Case
from suites.comparison import control  # noqa: F401  (registers the empty op)
from suites.comparison.sources import KERNELS
from suites.measure import bits, facts
from suites.measure.clocks import clock_for
from suites.problem import Inputs
from suites.store.schema import Row
from suites.trial import Trial, make_batches

if TYPE_CHECKING:
    from suites.comparison.sides import Settings

TURN_S = 0.0003  # short, so that both sides meet the same moment of a machine's drifting speed

registry.load()


class Session:
    """The command calls these methods by name, `load` first."""

    def __init__(self) -> None:
        self._padding: list[Any] = []
        self._batches: list[Inputs] = []
        self._trial: Trial | None = None

    def load(self, root: Path, settings: "Settings") -> None:
        self._device = torch.device(settings.device)
        torch.set_num_threads(settings.threads)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        self._clock, self._wall_clock = clock_for(self._device), settings.wall_clock
        # A fork inherits its parent's addresses, so a side's libraries would land alike in all its pairs.
        self._padding += [mmap.mmap(-1, mmap.PAGESIZE * random.randint(1, 2048)) for _ in range(4)]
        self._shift_heap()
        sys.path.insert(0, str((root / KERNELS).parent))
        if settings.needs_kernels:
            kernels = import_module("embedlab")
            if not Path(str(kernels.__file__)).is_relative_to(root):
                raise ImportError(f"embedlab came from {kernels.__file__}, not from this side")
            kernels.load(self._device.type)
        plugins.load(settings.plugins)

    def torch_version(self) -> str:
        return str(torch.__version__)

    def facts(self, case: Case, impl: str) -> Row:
        trial = self._enter(case, impl)
        threads = [torch.get_num_threads() + 1] if self._device.type == "cpu" else []
        expected = facts.expect(trial.inputs)
        return {"input_digest": bits.input_digest(trial.inputs)} | facts.examine(trial, expected, threads)

    def digest(self, case: Case, impl: str) -> Row:
        return {"digest": bits.digest(self._enter(case, impl).result())}

    def prepare(self, case: Case, impl: str, planted: float | None) -> int:
        """Warm up, with as many calls as the other side makes. Returns how many calls would fill a turn."""
        trial = self._enter(case, impl)
        if planted is not None:
            trial.run = partial(_slowed, trial.run, trial.synchronize, planted)  # type: ignore[method-assign]
        seconds = min(self._clock.sample(trial, 1).wall_seconds for _ in range(BATCHES))
        return 1 if trial.mutates or self._device.type == "cuda" else math.ceil(TURN_S / seconds)

    def turn(self, calls: int, core: int | None) -> float:
        """Seconds per call."""
        trial = self._trial
        assert trial is not None
        if core is not None:
            os.sched_setaffinity(0, {core})
        with trial.context():  # off the clock, because the other side has just had the caches
            trial.reset()
            trial.run()
        sample = self._clock.sample(trial, calls)
        return sample.wall_seconds if self._wall_clock else sample.seconds

    def _enter(self, case: Case, impl: str) -> Trial:
        self._trial = None
        if not self._batches or self._batches[0].case.id != case.id:
            self._batches = []
            self._shift_heap()
            self._batches = make_batches(case, self._device)
        self._trial = Trial(registry.IMPLEMENTATIONS[case.suite][impl], self._batches, self._device)
        return self._trial

    def _shift_heap(self) -> None:
        """Move the next allocations, so that a lucky alignment belongs to one process and not to a side."""
        self._padding += [bytes(random.randint(1, 2**power)) for power in (6, 9, 12, 14, 16)]


def _slowed(run: Callable[[], object], synchronize: Callable[[], None], share: float) -> None:
    """Run the op, then burn `share` of the time that it took. The clock around it is not told."""
    synchronize()
    start = time.perf_counter()
    run()
    synchronize()
    end = start + (time.perf_counter() - start) * (1 + share)
    while time.perf_counter() < end:
        pass


def describe_failure(error: Exception) -> tuple[str, str]:
    found = facts.failure(error)
    return found["status"], found["reason"]
