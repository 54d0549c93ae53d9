"""Sharing tasks out among devices: each takes the next one as soon as it is free."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from threading import Lock
from time import monotonic

from suites.engine.process import Stopped
from suites.model.cases import Task
from suites.model.measurement import Measurement
from suites.runner.device_workers import DeviceWorkers


def distribute(
    tasks: Sequence[Task],
    teams: Sequence[DeviceWorkers],
    started: Callable[[Task], object],
    finished: Callable[[Task, str, dict[str, Measurement]], object],
    afterwards: Callable[[DeviceWorkers, float, Lock], object],
    seconds: float | None = None,
) -> None:
    """Measure every task, or raise TimeoutError after `seconds`.

    `started` and `finished` never overlap. A device with no task left gets `afterwards`, with the seconds
    that it has spent and the lock that keeps those two apart. However this ends, no worker is left.
    """
    waiting, turn = deque(tasks), Lock()

    def work(workers: DeviceWorkers) -> None:
        with closing(workers), suppress(Stopped):
            opened = monotonic()
            workers.open()
            while True:
                with turn:
                    if workers.stop.is_set():
                        return
                    if not waiting:
                        break
                    started(task := waiting.popleft())
                found = workers.measure(task)
                with turn:  # on this thread, so that Ctrl-C cannot cut a write short
                    finished(task, workers.device.name, found)
            afterwards(workers, monotonic() - opened, turn)

    with ThreadPoolExecutor(len(teams)) as threads:
        try:
            running = [threads.submit(work, workers) for workers in teams[: len(tasks)]]
            for outcome in as_completed(running, seconds):
                outcome.result()
        finally:
            for workers in teams:
                workers.stop.set()
