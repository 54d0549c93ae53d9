"""The floor: the bytes that must move, over the best bandwidth that this machine shows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from statistics import median

import torch

from suites.devices import Device
from suites.engine.trial import Trial
from suites.model.config import Settings
from suites.model.measurement import Bandwidth, Measurement

Sweep = Callable[[], object]

LARGE = 64_000_000  # bytes moved. A smaller case may live in the caches, from which a sweep would evict it
_MOST_IN_TURNS = 2**28  # a longer sweep is no faster or slower
_SWEEPS = 5


def add_floor(
    found: Measurement, trial: Trial, traffic: tuple[int, int] | None, bandwidth: Bandwidth
) -> None:
    if traffic and (trial.coalesces or not trial.impl.sparse):  # an uncoalesced gradient may move nothing
        read, written = (traffic[0], found.output_bytes or 0) if trial.coalesces else traffic
        found.floor_s = read / bandwidth.read_bytes_per_s + written / bandwidth.write_bytes_per_s
        found.floor_bytes = read + written


def measure_bandwidth(device: Device, settings: Settings) -> Bandwidth:
    """When a run starts."""
    buffer = torch.ones(device.prepare_sweep(settings.preset == "smoke") // 4, device=device.name)
    source, target = buffer.view(2, -1)

    def best(ways: list[Sweep]) -> float:
        return buffer.nbytes / min(device.seconds(sweep) for sweep in ways for _ in range(_SWEEPS))

    reads, writes = _ways(buffer, settings)
    return Bandwidth(best(reads), best(writes), best([partial(target.copy_, source)]))


class Sweeps:
    """A large case's own bandwidth, taken in turns with it, because a shared machine's drifts."""

    def __init__(self, device: Device, settings: Settings, traffic: tuple[int, int] | None) -> None:
        self._device, self._bytes = device, min(sum(traffic or ()), _MOST_IN_TURNS) // 4 * 4
        self._taken: dict[Sweep, list[float]] = {}
        if LARGE <= self._bytes <= device.free_bytes() // 2:
            buffer = torch.ones(self._bytes // 4, device=device.name)
            self._taken = {min(ways, key=self._quickest): [] for ways in _ways(buffer, settings)}

    def take_turn(self) -> None:
        for sweep, seconds in self._taken.items():
            seconds.append(self._device.seconds(sweep))

    def bandwidth(self, at_start: Bandwidth) -> Bandwidth:
        if not self._taken:
            return at_start
        read, write = (self._bytes / median(seconds) for seconds in self._taken.values())
        return replace(at_start, read_bytes_per_s=read, write_bytes_per_s=write)

    def _quickest(self, sweep: Sweep) -> float:
        return min(self._device.seconds(sweep) for _ in range(2))


def _ways(buffer: torch.Tensor, settings: Settings) -> tuple[list[Sweep], list[Sweep]]:
    """To read memory, and to write it. Where our kernels run, ours are among them."""
    reads: list[Sweep] = [buffer.sum]
    writes: list[Sweep] = [partial(buffer.fill_, 1), buffer.zero_]
    if settings.kernels and buffer.is_cpu:
        probe = import_module("embedlab.probe")
        reads.append(partial(probe.read, buffer))
        writes += [partial(probe.write, buffer, streaming) for streaming in (False, True)]
    return reads, writes
