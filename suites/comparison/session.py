"""What one measuring process does for its side."""

import mmap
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
from suites.comparison.cores import allowed_cores, pin
from suites.comparison.sources import KERNELS
from suites.measure import bits, facts
from suites.measure.clocks import clock_for
from suites.problem import Inputs
from suites.store.schema import Row
from suites.trial import Trial, make_batches

if TYPE_CHECKING:
    from suites.comparison.sides import Settings

registry.load()


class Session:
    """The command calls these methods by name, `load` first."""

    def __init__(self) -> None:
        self._padding: list[Any] = []
        self._batches: list[Inputs] = []
        self._trial: Trial | None = None
        self._cores = allowed_cores()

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
            sys.dont_write_bytecode = False  # the copy is ours, and every process imports it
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

    def prepare(self, case: Case, impl: str, planted: float | None) -> float:
        """Warm up, with as many calls as the other side makes. Returns a rough time per call."""
        pin(self._cores)
        trial = self._enter(case, impl)
        if planted is not None:
            trial.run = partial(_slowed, trial.run, trial.synchronize, planted)  # type: ignore[method-assign]
        return min(self._sample(trial, 1) for _ in range(BATCHES))

    def turn(self, calls: int) -> float:
        """Seconds per call."""
        trial = self._trial
        assert trial is not None
        with trial.context():  # off the clock, because the other side has just had the caches
            trial.reset()
            trial.run()
        return self._sample(trial, 1 if trial.mutates else calls)

    def pin(self, cores: set[int]) -> None:
        pin(cores)

    def _sample(self, trial: Trial, calls: int) -> float:
        if self._device.type == "cuda":
            sample = self._clock.sample(trial, 1)
            return sample.wall_seconds if self._wall_clock else sample.seconds
        # Not the CPU clock's `sample`: its look at /proc would cool the caches again.
        with trial.context():
            trial.reset()
            start = time.perf_counter()
            for _ in range(calls):
                trial.run()
            return (time.perf_counter() - start) / calls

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
