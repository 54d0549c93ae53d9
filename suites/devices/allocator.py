"""The CPU allocator that a measuring process gets. Page faults can outweigh a kernel."""

import ctypes
import os
import platform

import psutil

from suites.devices import host
from suites.model.errors import UsageError

# glibc reads these at start-up: never map a block on its own, never give memory back.
_RETAIN = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def can_retain() -> bool:
    return platform.libc_ver()[0] == "glibc"


def choose(asked: str | None) -> str:
    if asked == "retained" and not can_retain():
        raise UsageError("--allocator retained needs glibc; use --allocator system")
    return asked or ("retained" if can_retain() else "system")


def is_retained() -> bool:
    return _RETAIN.items() <= os.environ.items()


def environment(allocator: str) -> dict[str, str]:
    """The whole environment for a new process that is to use `allocator`."""
    inherited = {name: value for name, value in os.environ.items() if name not in _RETAIN}
    return inherited | _RETAIN if allocator == "retained" else inherited


def prefault(size: int) -> None:
    """Touch and free `size` bytes, so that a retained heap serves later calls without faults."""
    import torch

    torch.empty(size, dtype=torch.uint8)[::4096].zero_()


def release() -> None:
    """Give freed memory back to the system, so that the process's next growth shows."""
    if can_retain():
        ctypes.CDLL(None).malloc_trim(0)


def release_if_large() -> None:
    if psutil.Process().memory_info().rss > host.available_bytes() // 2:
        release()
