"""The memory that one call adds, in torch's allocator and in the process."""

import os
import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from suites.measure import allocator, bits
from suites.problem import Results
from suites.trial import Trial


def output_bytes(results: Iterable[Tensor]) -> int:
    return sum(part.nbytes for part in bits.parts(results))


def peak_bytes(trial: Trial) -> int:
    """The peak in torch's allocator above its starting level, outputs included."""
    with trial.context():
        trial.reset()
        trial.synchronize()
        if trial.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(trial.device)
            start = torch.cuda.memory_stats(trial.device)["requested_bytes.all.current"]
            trial.works[0]()
            trial.synchronize()
            return torch.cuda.memory_stats(trial.device)["requested_bytes.all.peak"] - start
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports every start and stop
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            trial.works[0]()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate((event.nbytes() for event in events), initial=0))


def process_growth(trial: Trial) -> tuple[Results, int | None]:
    """One result, and how far it pushed resident memory up. That needs Linux and the system allocator."""
    if trial.device.type != "cpu":
        return trial.result(), None
    allocator.release()
    try:
        Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
        before = _resident()
    except (OSError, KeyError):
        return trial.result(), None
    results = trial.result()
    peak, files = _resident()
    return results, max(0, peak - before[0] - (files - before[1]))  # code that was paged in is not the op's


def _resident() -> tuple[int, int]:
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return int(sizes["VmHWM"]) * 1024, int(sizes["RssFile"]) * 1024
