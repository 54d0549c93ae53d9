"""Refusing a case that cannot fit, before it allocates anything."""

from contextlib import suppress
from pathlib import Path

import psutil

from suites.cases import Case
from suites.registry import SUITES

_CGROUPS = Path("/sys/fs/cgroup")


def host_bytes() -> int:
    """The memory available now, within the limit of a container or a batch job."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for file in (
                    _CGROUPS / folder / "memory.max",
                    _CGROUPS / "memory" / folder / "memory.limit_in_bytes",
                ):
                    with suppress(OSError, ValueError):
                        limits.append(int(file.read_text()))
    return min(limits)


def refusal(case: Case, device: str, free: int) -> str | None:
    needed = SUITES[case.suite].footprint(case)
    if needed <= free:
        return None
    return f"it needs about {needed / 2**30:,.1f} GiB and {device} has {free / 2**30:,.1f} GiB available"
