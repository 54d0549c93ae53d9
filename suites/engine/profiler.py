"""Running torch.profiler on one call, and tabulating what it saw."""

import hashlib
import json
import re
import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEventAvg
from torch.profiler import ProfilerActivity
from torch.profiler import profile as Session

from suites.devices import allocator
from suites.engine import examine
from suites.engine.trial import Trial
from suites.results.profiles import KERNELS, MEMORY, TRACE

_SESSIONS = 5  # one call each, so that a reset stays out of the trace; the median is kept
_KERNEL_TYPES: dict[str, Any] = {
    "name": "string",
    "kind": "string",
    "launches": int,
    "self_time_s": float,
    "total_time_s": float,
}


def profile(trial: Trial, folder: Path) -> Path:
    """Profile one call into a new sub-folder of `folder`, and return that."""
    # Readable, yet safe and distinct whatever a trace or a plug-in is called.
    label = f"{trial.case.id}/{trial.impl.name}"
    digest = hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:8]
    target = folder / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', label)[:160]}-{digest}"
    target.mkdir(parents=True, exist_ok=True)
    peak = examine.peak_bytes(trial)  # which also warms the call up
    if peak and trial.device.type == "cpu":
        # The profiler's records split the freed blocks, so each session may need heap of its own.
        allocator.prefault(min(_SESSIONS * peak, psutil.virtual_memory().available // 4))
    with trial.context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")  # each session is one cycle
        sessions = sorted((_session(trial) for _ in range(_SESSIONS)), key=lambda timed: timed[0])
    session = sessions[_SESSIONS // 2][1]
    session.export_chrome_trace(str(target / TRACE))
    _kernels(session).to_parquet(target / KERNELS, index=False)
    _memory(target / TRACE, trial.device).to_parquet(target / MEMORY, index=False)
    return target


def _session(trial: Trial) -> tuple[float, Session]:
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (trial.device.type == "cuda")
    trial.beat()
    trial.reset()
    trial.synchronize()
    with Session(activities=activities, profile_memory=True) as session:
        start = time.perf_counter()
        result = trial.run()
        trial.synchronize()
        elapsed = time.perf_counter() - start
    del result  # held until here, so that the timeline ends at the outputs' size
    return elapsed, session


def _kind(event: FunctionEventAvg) -> str:
    if event.device_type == DeviceType.CUDA:
        return "kernel"
    namespace, _, name = str(event.key).partition("::")
    return "stage" if namespace == "embedlab" and not hasattr(torch.ops.embedlab, name) else "op"


def _kernels(session: Session) -> pd.DataFrame:
    rows = []
    for event in session.key_averages():
        on_device = event.device_type == DeviceType.CUDA
        if event.key == "[memory]" or (on_device and event.is_user_annotation):
            continue  # no work of their own
        own = event.self_device_time_total if on_device else event.self_cpu_time_total
        total = event.device_time_total if on_device else event.cpu_time_total
        rows.append((event.key, _kind(event), event.count, own * 1e-6, total * 1e-6))
    frame = pd.DataFrame(rows, columns=list(_KERNEL_TYPES)).astype(_KERNEL_TYPES)
    return frame.sort_values("self_time_s", ascending=False)


def _memory(trace: Path, device: torch.device) -> pd.DataFrame:
    """Bytes held in torch's allocator since the call began, after each allocation and release."""
    events = json.loads(trace.read_bytes(), strict=False)["traceEvents"]
    device_type = (DeviceType.CUDA if device.type == "cuda" else DeviceType.CPU).value
    changes = [e for e in events if e.get("name") == "[memory]" and e["args"]["Device Type"] == device_type]
    changes.sort(key=lambda event: event["ts"])
    start = min((e["ts"] for e in events if e.get("cat") in ("cpu_op", "cpu_instant_event")), default=0)
    return pd.DataFrame(
        {
            "time_s": [0.0] + [(event["ts"] - start) * 1e-6 for event in changes],
            "bytes": pd.Series([0] + [event["args"]["Bytes"] for event in changes]).cumsum(),
        }
    )
