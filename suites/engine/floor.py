"""The floor: the bytes that must move, over the best bandwidth that this machine shows."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import torch

from suites.devices import Device
from suites.engine.trial import Trial
from suites.model.config import Settings
from suites.model.measurement import Bandwidth, Measurement

_SWEEPS = 5


def add_floor(
    found: Measurement, trial: Trial, traffic: tuple[int, int] | None, bandwidth: Bandwidth
) -> None:
    if traffic and (trial.coalesces or not trial.impl.sparse):  # an uncoalesced gradient may move nothing
        read, written = (traffic[0], found.output_bytes or 0) if trial.coalesces else traffic
        found.floor_s = read / bandwidth.read_bytes_per_s + written / bandwidth.write_bytes_per_s
        found.floor_bytes = read + written


def measure_bandwidth(device: Device, settings: Settings) -> Bandwidth:
    """The best of several ways to sweep memory. Where our kernels run, ours are among them."""
    buffer = torch.ones(device.prepare_sweep(settings.preset == "smoke") // 4, device=device.name)
    reads: list[Callable[[], object]] = [buffer.sum]
    writes: list[Callable[[], object]] = [partial(buffer.fill_, 1), buffer.zero_]
    if settings.kernels and buffer.is_cpu:
        probe = import_module("embedlab.probe")
        reads.append(partial(probe.read, buffer))
        writes += [partial(probe.write, buffer, streaming) for streaming in (False, True)]
    source, target = buffer.view(2, -1)

    def best(sweeps: list[Callable[[], object]]) -> float:
        return buffer.nbytes / min(device.seconds(sweep) for sweep in sweeps for _ in range(_SWEEPS))

    return Bandwidth(best(reads), best(writes), best([partial(target.copy_, source)]))
