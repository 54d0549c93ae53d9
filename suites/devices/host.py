"""What Linux says about this machine and this process."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def figure(path: Path | str, name: str) -> int | None:
    """The number that follows `name` in a file such as /proc/vmstat."""
    with suppress(OSError):
        if found := re.search(rf"^{name}:?\s+(\d+)", Path(path).read_text(), re.MULTILINE):
            return int(found[1])
    return None


def available_bytes() -> int:
    """The memory available now, within the limit of a container or a batch job."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for limit, used in (  # cgroup v2, then v1. The page cache gives way, so it is not counted.
                    (_CGROUPS / folder / "memory.max", "anon"),
                    (_CGROUPS / "memory" / folder / "memory.limit_in_bytes", "total_rss"),
                ):
                    with suppress(OSError, ValueError):
                        taken = figure(limit.with_name("memory.stat"), used) or 0
                        limits.append(int(limit.read_text()) - taken)
    return max(0, min(limits))


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return platform.processor() or platform.machine()


def waited_s() -> float | None:
    """How long this process's threads have stood ready to run without a core."""
    with suppress(OSError, IndexError):
        tasks = Path("/proc/self/task").iterdir()
        return sum(int((task / "schedstat").read_bytes().split()[1]) for task in tasks) / 1e9
    return None


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def pin(cores: set[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
