"""What one measuring process does for its side."""

import mmap
import random
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from suites import devices, plugins, registry
from suites.cases import BATCHES, Case
from suites.comparison import control  # noqa: F401  (registers the empty op)
from suites.comparison.cores import allowed_cores, pin
from suites.comparison.sources import KERNELS
from suites.measure import bits, facts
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
        torch.set_num_threads(settings.threads)
        self._device, self._wall_clock = devices.get(settings.device), settings.wall_clock
        self._device.open()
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
        facts.use_full_precision()

    def torch_version(self) -> str:
        return str(torch.__version__)

    def facts(self, case: Case, impl: str) -> Row:
        trial = self._enter(case, impl)
        threads = [torch.get_num_threads() + 1] if self._device.varies_with_threads else []
        expected = facts.expect(trial.inputs)
        return {"input_digest": bits.input_digest(trial.inputs)} | facts.examine(trial, expected, threads)

    def digest(self, case: Case, impl: str) -> Row:
        return {"digest": bits.digest(self._enter(case, impl).result())}

    def prepare(self, case: Case, impl: str, planted: float | None) -> float:
        """Warm up, with as many calls as the other side makes. Returns a rough time per call."""
        pin(self._cores)
        trial = self._enter(case, impl)
        if planted is not None:
            self._device.slow_down(trial, planted)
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
        return self._device.sample(trial, calls, watched=False).seconds

    def _enter(self, case: Case, impl: str) -> Trial:
        self._trial = None
        if not self._batches or self._batches[0].case.id != case.id:
            self._batches = []
            self._device.release()
            self._shift_heap()
            self._batches = make_batches(case, self._device.name)
        self._trial = Trial(
            registry.IMPLEMENTATIONS[case.suite][impl], self._batches, torch.device(self._device.name)
        )
        self._trial.wall_clock |= self._wall_clock
        return self._trial

    def _shift_heap(self) -> None:
        """Move the next allocations, so that a lucky alignment belongs to one process and not to a side."""
        self._padding += [bytes(random.randint(1, 2**power)) for power in (6, 9, 12, 14, 16)]


def describe_failure(error: Exception) -> tuple[str, str]:
    found = facts.failure(error)
    return found["status"], found["reason"]
