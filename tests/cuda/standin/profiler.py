"""torch.profiler, with the stand-in's launches as kernels and its allocations as the GPU's."""

import re
from pathlib import Path

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEventAvg
from torch.profiler import ProfilerActivity

from tests.cuda.standin import tensors


class Profile(torch.profiler.profile):
    def __init__(self, activities, **options):
        self.sees_kernels = ProfilerActivity.CUDA in activities
        super().__init__(activities=[ProfilerActivity.CPU], **options)

    def __enter__(self):
        tensors.launches.clear()
        return super().__enter__()

    def __exit__(self, *details):
        self.launches = list(tensors.launches) if self.sees_kernels else []
        return super().__exit__(*details)

    def key_averages(self):
        kernels = {}
        for name, seconds in self.launches:
            event = kernels.setdefault(name, FunctionEventAvg())
            event.key, event.device_type, event.is_user_annotation = name, DeviceType.CUDA, False
            event.count += 1
            event.self_device_time_total = event.device_time_total = event.device_time_total + 1e6 * seconds
        return [*super().key_averages(), *kernels.values()]

    def export_chrome_trace(self, path):
        super().export_chrome_trace(path)
        Path(path).write_text(re.sub(r'"Device Type": *0', '"Device Type": 1', Path(path).read_text()))


def install():
    torch.profiler.profile = Profile
