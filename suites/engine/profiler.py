"""Running torch.profiler on one implementation, and storing its median call."""

import hashlib
import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import psutil
import torch
from torch.autograd import DeviceType

from suites.devices import allocator
from suites.engine import examine, timeline
from suites.engine.trial import Trial
from suites.results.profiles import KERNELS, MEMORY, TRACE

_CALLS = 5


def profile(trial: Trial, folder: Path) -> Path:
    """Profile one call into a new sub-folder of `folder`, and return that.

    It opens one session on the trial's device. See `Device.profiles_once` before calling it again.
    """
    # Readable, yet safe and distinct whatever a trace or a plug-in is called.
    label = f"{trial.case.id}/{trial.impl.name}"
    digest = hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:8]
    target = folder / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', label)[:160]}-{digest}"
    target.mkdir(parents=True, exist_ok=True)
    peak = examine.peak_bytes(trial)  # which also warms the call up
    if peak and trial.device.type == "cpu":
        # The profiler's records split the freed blocks, so each call may need heap of its own.
        allocator.prefault(min((1 + _CALLS) * peak, psutil.virtual_memory().available // 4))
    _record(trial, target / TRACE)

    trace = json.loads((target / TRACE).read_bytes(), strict=False)
    _, *marked = timeline.calls(trace["traceEvents"])  # the first pays for the profiler's start
    call, marking_s = _median(marked[:_CALLS]), _median(marked[_CALLS:]).outside_s()
    names = [event for event in trace["traceEvents"] if event.get("ph") == "M"]
    trace |= {"traceName": label, "traceEvents": [*names, *call.events]}
    (target / TRACE).write_text(json.dumps(trace))
    call.kernels(marking_s).to_parquet(target / KERNELS, index=False)
    memory = call.memory((DeviceType.CUDA if trial.device.type == "cuda" else DeviceType.CPU).value)
    memory.to_parquet(target / MEMORY, index=False)
    return target


def _record(trial: Trial, path: Path) -> None:
    """One call to discard, _CALLS to choose from, and as many empty ones, which show what a mark costs."""
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU] + [kinds.CUDA] * (trial.device.type == "cuda")
    with trial.context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")  # the session is one cycle
        with torch.profiler.profile(activities=activities, profile_memory=True) as session:
            for _ in range(1 + _CALLS):
                trial.beat()
                trial.reset()
                _mark(trial, trial.run)
            for _ in range(_CALLS):
                _mark(trial, lambda: None)
    session.export_chrome_trace(str(path))


def _mark(trial: Trial, run: Callable[[], object]) -> None:
    trial.synchronize()
    with torch.profiler.record_function(timeline.MARK):
        result = run()
        trial.synchronize()
    del result  # held until here, so that the memory ends at the outputs' size


def _median(calls: list[timeline.Call]) -> timeline.Call:
    """Among those that lost the fewest kernels."""
    fewest = min(call.lost_kernels() for call in calls)
    best = sorted((call for call in calls if call.lost_kernels() == fewest), key=lambda call: call.seconds)
    return best[len(best) // 2]
