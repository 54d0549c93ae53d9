"""Taking one sample of a trial's time, on a CPU or a GPU."""

import resource
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import torch

from suites.measure.nvml import Gpu
from suites.store.schema import Row
from suites.trial import Trial

_SHORTEST_SAMPLE_S = 1e-3
_CONTENDED_SHARE = 0.1
_SPIN_CYCLES_PER_S = 3e9  # above any GPU's clock, so that the spin is never too short


@dataclass(frozen=True)
class Sample:
    """Figures for one call."""

    seconds: float
    wall_seconds: float
    page_faults: float | None = None
    contended: bool | None = None
    throttles: list[str] | None = None


class CpuClock:
    def calls(self, seconds: float) -> int:
        """How many calls of this length make a sample."""
        return max(1, round(_SHORTEST_SAMPLE_S / seconds))

    def sample(self, trial: Trial, calls: int) -> Sample:
        run = trial.run
        with trial.context():
            trial.reset()
            waited, faults = _waited_s(), _faults()
            start = perf_counter()
            for _ in range(calls):
                run()
            seconds = perf_counter() - start
            faults = _faults() - faults
            waited_after = _waited_s()
        contended = None
        if waited is not None and waited_after is not None:
            contended = waited_after - waited > _CONTENDED_SHARE * seconds
        return Sample(seconds / calls, seconds / calls, faults / calls, contended)

    def seconds(self, work: Callable[[], object]) -> float:
        start = perf_counter()
        work()
        return perf_counter() - start

    def state(self) -> Row:
        return {}


def _faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _waited_s() -> float | None:
    """How long this process's threads have stood ready to run without a core."""
    with suppress(OSError, IndexError):
        tasks = Path("/proc/self/task").iterdir()
        return sum(int((task / "schedstat").read_bytes().split()[1]) for task in tasks) / 1e9
    return None


class CudaClock:
    """Each sample is two calls from a cold L2 cache: one for wall time and one for device time."""

    def __init__(self, device: torch.device) -> None:
        properties = torch.cuda.get_device_properties(device)
        self._device = device
        self._gpu = Gpu(str(properties.uuid))
        self._flush = torch.empty(2 * properties.L2_cache_size, dtype=torch.uint8, device=device)

    def calls(self, seconds: float) -> int:
        return 1

    def sample(self, trial: Trial, calls: int) -> Sample:
        with trial.context():
            trial.reset()
            self._flush.zero_()
            torch.cuda.synchronize(self._device)
            start = perf_counter()
            trial.run()
            launching = perf_counter() - start
            torch.cuda.synchronize(self._device)
            wall = perf_counter() - start

            trial.reset()
            self._flush.zero_()
            seconds = self.seconds(trial.run, min(2 * launching, 5e-3))
        return Sample(seconds, wall, throttles=self._gpu.throttles())

    def seconds(self, work: Callable[[], object], launching: float = 0.0) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The stream spins while the host launches, which keeps launch gaps out of the device time.
        # The spin ends by itself, so an op that synchronises cannot deadlock on it.
        torch.cuda._sleep(int((launching + 1e-4) * _SPIN_CYCLES_PER_S))
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3

    def state(self) -> Row:
        return self._gpu.state()


Clock = CpuClock | CudaClock


def clock_for(device: torch.device) -> Clock:
    return CudaClock(device) if device.type == "cuda" else CpuClock()
