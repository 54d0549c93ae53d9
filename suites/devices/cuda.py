"""An NVIDIA GPU as a `Device`."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from time import perf_counter

import torch

from suites.devices import allocator, cpu, nvml
from suites.devices.protocol import Sample, T, Work
from suites.model.errors import UsageError, with_advice
from suites.model.measurement import DeviceState

_OLDEST = (7, 5)  # the compute capability that our kernels need
_SPIN_CYCLES_PER_S = 3e9  # above any GPU's clock, so that a spin is never too short
_LONGEST_SPIN_S = 5e-3
_RESOLUTION_S = 5e-7  # of events. A call that launches nothing, such as a view, takes no less.


def count() -> tuple[int, str]:
    """How many GPUs torch sees, or why none."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.cuda.device_count(), ""
    if torch.version.cuda is None:
        return 0, f"torch {torch.__version__} was built without CUDA"
    if caught:
        return 0, " ".join(str(caught[0].message).split()).partition(". ")[0]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return 0, f"torch finds none among CUDA_VISIBLE_DEVICES={visible!r}"
    return 0, "torch finds no NVIDIA driver or device (see nvidia-smi)"


class Cuda:
    type = "cuda"
    shortest_sample_s = 0.0  # every call starts from a cold L2 cache, so each is a sample
    varies_with_threads = False
    # Kineto gives CUPTI its clock anew for each session. Some versions of CUPTI then misdate a later
    # session's first kernels, and Kineto drops them. TEARDOWN_CUPTI is no cure: it races the next session.
    profiles_once = True

    def __init__(self, name: str) -> None:
        if torch.version.hip:
            raise UsageError(with_advice("this torch is built for ROCm, and embedlab only for CUDA", name))
        gpu = torch.cuda.get_device_properties(name)
        if (gpu.major, gpu.minor) < _OLDEST:
            cause = f"{name} ({gpu.name}) has compute capability {gpu.major}.{gpu.minor}"
            raise UsageError(with_advice(f"{cause}, and embedlab needs {_OLDEST[0]}.{_OLDEST[1]}", name))
        self.name, self.model, self.memory_bytes = name, gpu.name, gpu.total_memory
        self.uuid: str | None = str(gpu.uuid)
        self._l2_bytes, self._nvml = gpu.L2_cache_size, nvml.Gpu(str(gpu.uuid))
        self.exclusive = self._nvml.is_exclusive()

    def capacity(self) -> int:
        return self.memory_bytes

    def charged(self, footprint: int, on_host: int) -> int:
        return footprint - on_host

    def other_processes(self, own: int) -> int | None:
        # Counted, because in a container NVML gives the host's process ids.
        running = self._nvml.process_count()
        return None if running is None else max(0, running - own)

    def open(self) -> None:
        torch.cuda.set_device(self.name)
        self._flush = torch.empty(2 * self._l2_bytes, dtype=torch.uint8, device=self.name)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.name)

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.name)[0]

    def release(self) -> None:
        torch.cuda.empty_cache()
        allocator.release_if_large()  # the references lie there

    def prepare_sweep(self, brief: bool) -> int:
        return min(2**30, self.free_bytes() // 2**12 * 2**10)

    def seconds(self, run: Callable[[], object], launching_s: float = 0.0) -> float:
        self._flush.zero_()
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The stream spins while the host launches, which keeps launch gaps out of the device time.
        # The spin ends by itself, so an op that synchronises cannot deadlock on it.
        torch.cuda._sleep(int((launching_s + 1e-4) * _SPIN_CYCLES_PER_S))
        start.record()
        run()
        stop.record()
        stop.synchronize()
        return max(start.elapsed_time(stop) / 1e3, _RESOLUTION_S)

    def sample(self, work: Work, calls: int, watched: bool = True) -> Sample:
        """One call for wall time and one for device time, each from a cold L2 cache."""
        with work.context():
            work.reset()
            self._flush.zero_()
            self.synchronize()
            start = perf_counter()
            work.run()
            launching_s = perf_counter() - start
            self.synchronize()
            seconds = wall = perf_counter() - start
            if not work.wall_clock:
                work.reset()
                seconds = self.seconds(work.run, min(2 * launching_s, _LONGEST_SPIN_S))
        return Sample(seconds, wall, throttles=self._nvml.throttles() if watched else None)

    def slow_down(self, work: Work, share: float) -> None:
        run, cycles = work.run, 0
        if work.wall_clock:
            work.run = partial(cpu.spin_after, run, self.synchronize, share)
            return
        # The spin's launch takes time of its own, which the other side pays too, with a share of 0.
        work.run = lambda: (run(), torch.cuda._sleep(cycles))
        seconds = min(self.sample(work, 1).seconds for _ in range(3))
        cycle_s = self.seconds(partial(torch.cuda._sleep, 10**7)) / 10**7
        cycles = round(share * seconds / cycle_s)

    def peak_bytes(self, run: Callable[[], object]) -> int | None:
        if torch.cuda.get_allocator_backend() != "native":  # such as cudaMallocAsync, which keeps no count
            return None
        torch.cuda.reset_peak_memory_stats(self.name)
        start = torch.cuda.memory_stats(self.name).get("requested_bytes.all.current")
        if not start:  # not even the flush buffer is counted, as when caching is turned off
            return None
        run()
        return torch.cuda.memory_stats(self.name)["requested_bytes.all.peak"] - start

    def process_growth(self, run: Callable[[], T]) -> tuple[T, None]:
        return run(), None

    def state(self) -> DeviceState:
        return self._nvml.state()
