"""The floor: the bytes that must move, over the best bandwidth that this machine shows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import torch

from suites.measure.clocks import Clock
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


def measure_bandwidth(device: torch.device, clock: Clock, size: int, probes: bool) -> Bandwidth:
    """Sweep `size` bytes, which should be far more than the caches hold. `probes` adds our CPU loops."""
    buffer = torch.ones(size // 4, device=device)
    reads: list[Callable[[], object]] = [buffer.sum]
    writes: list[Callable[[], object]] = [partial(buffer.fill_, 1), buffer.zero_]
    if probes:
        probe = import_module("embedlab.probe")
        reads.append(partial(probe.read, buffer))
        writes += [partial(probe.write, buffer, streaming) for streaming in (False, True)]
    source, target = buffer.view(2, -1)

    def best(sweeps: list[Callable[[], object]]) -> float:
        return buffer.nbytes / min(clock.seconds(sweep) for sweep in sweeps for _ in range(_SWEEPS))

    return Bandwidth(best(reads), best(writes), best([partial(target.copy_, source)]))
