"""The CPU as a `Device`."""

import os
import resource
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from time import perf_counter

import psutil
import torch

from suites.devices import allocator, host
from suites.devices.protocol import Sample, T, Work

_CONTENDED_SHARE = 0.1  # of a sample spent waiting for a core


class Cpu:
    name = type = "cpu"
    uuid: str | None = None
    exclusive = False
    shortest_sample_s = 1e-3
    varies_with_threads = True
    profiles_once = False

    def __init__(self) -> None:
        self.model, self.memory_bytes = host.cpu_name(), psutil.virtual_memory().total

    def capacity(self) -> int:
        return host.available_bytes()

    free_bytes = capacity

    def charged(self, footprint: int, on_host: int) -> int:
        return footprint

    def other_processes(self, own: int) -> None:
        """A sample's `contended` tells of them instead."""

    def open(self) -> None: ...

    def synchronize(self) -> None: ...

    def release(self) -> None:
        allocator.release_if_large()

    def prepare_sweep(self, brief: bool) -> int:
        size = 2**27 if brief else 2**29
        if allocator.is_retained():
            allocator.prefault(2 * size)
        return size

    def seconds(self, run: Callable[[], object], calls: int = 1) -> float:
        start = perf_counter()
        for _ in range(calls):
            run()
        return (perf_counter() - start) / calls

    def sample(self, work: Work, calls: int, watched: bool = True) -> Sample:
        with work.context():
            work.reset()
            waited, faults = host.waited_s() if watched else None, _faults()
            seconds = self.seconds(work.run, calls)
            faults = _faults() - faults
            after = None if waited is None else host.waited_s()
        contended = None
        if waited is not None and after is not None:
            contended = after - waited > _CONTENDED_SHARE * seconds * calls
        return Sample(seconds, seconds, faults / calls, contended)

    def slow_down(self, work: Work, share: float) -> None:
        work.run = partial(spin_after, work.run, self.synchronize, share)

    def peak_bytes(self, run: Callable[[], object]) -> int:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports every start and stop
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            run()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return max(accumulate((event.nbytes() for event in events), initial=0))

    def process_growth(self, run: Callable[[], T]) -> tuple[T, int | None]:
        """That needs Linux and the system allocator."""
        if allocator.is_retained():
            return run(), None
        allocator.release()
        try:
            Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
        except OSError:
            return run(), None
        before, result, after = _peak_resident(), run(), _peak_resident()
        return result, None if before is None or after is None else max(0, after - before)

    def state(self) -> None: ...


def spin_after(run: Callable[[], object], synchronize: Callable[[], None], share: float) -> None:
    """Run the op, then burn `share` of the wall time that it took."""
    synchronize()
    start = perf_counter()
    run()
    synchronize()
    end = start + (perf_counter() - start) * (1 + share)
    while perf_counter() < end:
        pass


def _faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def _peak_resident() -> int | None:
    """Less the code that was paged in, which is not the op's."""
    peak, files = (host.figure("/proc/self/status", name) for name in ("VmHWM", "RssFile"))
    return None if peak is None or files is None else 1024 * (peak - files)
