"""torch.profiler, with the stand-in's launches as kernels and its allocations as the GPU's.

Like some versions of CUPTI, it loses kernels in every session of a process but the first.
"""

import json
from itertools import count
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, record_function

from tests.cuda.standin import tensors

_LAUNCH = "cudaLaunchKernel"
_sessions = count()


class _Launches(list):
    """Takes the place of `tensors.launches`, and marks each launch on the host's timeline."""

    def __init__(self, heard):
        self.heard = heard

    def append(self, launch):
        with record_function(_LAUNCH):
            self.heard.append(launch)


class Profile(torch.profiler.profile):
    def __init__(self, activities, **options):
        self.sees_kernels = ProfilerActivity.CUDA in activities
        self.loses_kernels = self.sees_kernels and next(_sessions) > 0
        super().__init__(activities=[ProfilerActivity.CPU], **options)

    def __enter__(self):
        self.heard, self.launches = [], tensors.launches
        if self.sees_kernels:
            tensors.launches = _Launches(self.heard)
        return super().__enter__()

    def __exit__(self, *details):
        tensors.launches = self.launches
        return super().__exit__(*details)

    def export_chrome_trace(self, path):
        super().export_chrome_trace(path)
        trace = json.loads(Path(path).read_text())
        events = trace["traceEvents"]
        for event in (event for event in events if event.get("name") == "[memory]"):
            event["args"]["Device Type"] = 1
        launches = sorted((e for e in events if e.get("name") == _LAUNCH), key=lambda event: event["ts"])
        for number, (launch, (name, seconds)) in enumerate(zip(launches, self.heard, strict=True)):
            launch.update(cat="cuda_runtime", args={"correlation": number})
            if not self.loses_kernels:
                events.append(launch | {"cat": "kernel", "name": name, "dur": 1e6 * seconds, "tid": 7})
        Path(path).write_text(json.dumps(trace))


def install():
    torch.profiler.profile = Profile
