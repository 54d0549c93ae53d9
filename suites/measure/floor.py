"""The floor: the bytes that must move, over the best bandwidth that this machine shows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import torch

from suites.devices import Device
from suites.store.schema import Row

_SWEEPS = 5


@dataclass(frozen=True)
class Bandwidth:
    read_bytes_per_s: float
    write_bytes_per_s: float
    copy_bytes_per_s: float  # counts the bytes read and the bytes written

    def floor(self, read: int, written: int) -> Row:
        seconds = read / self.read_bytes_per_s + written / self.write_bytes_per_s
        return {"floor_s": seconds, "floor_bytes": read + written}


def measure_bandwidth(device: Device, brief: bool, kernels: bool) -> Bandwidth:
    """The best of several ways to sweep memory. With `kernels`, ours are among them."""
    buffer = torch.ones(device.prepare_sweep(brief) // 4, device=device.name)
    reads: list[Callable[[], object]] = [buffer.sum]
    writes: list[Callable[[], object]] = [partial(buffer.fill_, 1), buffer.zero_]
    if kernels and buffer.is_cpu:
        probe = import_module("embedlab.probe")
        reads.append(partial(probe.read, buffer))
        writes += [partial(probe.write, buffer, streaming) for streaming in (False, True)]
    source, target = buffer.view(2, -1)

    def best(sweeps: list[Callable[[], object]]) -> float:
        return buffer.nbytes / min(device.seconds(sweep) for sweep in sweeps for _ in range(_SWEEPS))

    return Bandwidth(best(reads), best(writes), best([partial(target.copy_, source)]))
