"""How much of the machine others use while a comparison is timed.

A run asks whether each sample waited for a core. Here the sides share one on purpose, so that cannot tell.
"""

import time
from contextlib import suppress

import psutil

from suites.devices import host

BUSY_SHARE = 0.2  # of the cores that the command may use
_SHORTEST_S = 1  # the system counts in hundredths


class Load:
    def __init__(self) -> None:
        self._cores = host.allowed_cores() or set(range(psutil.cpu_count() or 1))
        self._started, self._others_s = time.monotonic(), _others_s(self._cores)

    def cautions(self) -> list[str]:
        elapsed = time.monotonic() - self._started
        share = (_others_s(self._cores) - self._others_s) / (max(elapsed, _SHORTEST_S) * len(self._cores))
        if share < BUSY_SHARE:
            return []
        return [
            f"The machine was busy: other work took {min(share, 1):.0%} of its cores. Rerun when it is idle."
        ]


def _others_s(cores: set[int]) -> float:
    """The cores' busy seconds, a hypervisor's included, less those of this command and its workers."""
    times = [core for number, core in enumerate(psutil.cpu_times(percpu=True)) if number in cores]
    seconds = sum(getattr(core, name, 0.0) for core in times for name in ("user", "nice", "system", "steal"))
    for process in (command := psutil.Process(), *command.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds -= sum(process.cpu_times()[:4])  # its own, and those of its children that have ended
    return seconds
