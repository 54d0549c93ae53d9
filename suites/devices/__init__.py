"""From `--device` to a `Device`. Importing this needs no torch."""

import re
from functools import cache

from suites.devices.protocol import Device, Sample
from suites.model.errors import UsageError, with_advice

__all__ = ["Device", "Sample", "get", "resolve"]


@cache
def get(name: str) -> Device:
    from suites.devices.cpu import Cpu
    from suites.devices.cuda import Cuda

    return Cpu() if name == "cpu" else Cuda(name)


def resolve(text: str) -> list[Device]:
    """The devices named. A GPU that is missing or cannot be used is an error, never a CPU run."""
    names = [name.strip().lower() for name in text.split(",")]
    if names == ["cpu"]:
        return [get("cpu")]
    if names != ["auto"] and not all(re.fullmatch(r"cuda(:(\d+|all))?", name) for name in names):
        raise UsageError(f"--device: expected auto, cpu, cuda, cuda:N,cuda:M or cuda:all, not {text!r}")
    from suites.devices import cuda

    count, why_none = cuda.count()
    if not count:
        if names == ["auto"]:
            return [get("cpu")]
        raise UsageError(with_advice(f"--device {text}: no GPU, because {why_none}", "cuda"))
    numbers: list[int] = []
    for name in names:
        numbers += range(count) if name == "cuda:all" else [int(name.partition(":")[2] or 0)]
    if max(numbers) >= count:
        raise UsageError(f"--device: there is no cuda:{max(numbers)}; the last GPU is cuda:{count - 1}")
    return [get(f"cuda:{number}") for number in dict.fromkeys(numbers)]
