"""Dealing cases to devices: each takes the next case as soon as it is free."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Lock, Thread

from suites.measure.settings import Settings
from suites.runner.station import Station
from suites.runner.worker import Stopped
from suites.selection import Race
from suites.store.schema import Row


def deal(
    races: Sequence[Race],
    devices: Sequence[Settings],
    started: Callable[[Race], object],
    finished: Callable[[list[Row]], object],
    profiles: Path | None = None,
) -> None:
    """Measure every race. The callbacks never overlap. However this ends, no worker is left."""
    waiting, stop, turn = deque(races), Event(), Lock()
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def work(station: Station) -> None:
        station.open()
        while True:
            with turn:
                if stop.is_set() or not waiting:
                    return
                started(race := waiting.popleft())
            rows = station.measure(race)
            with turn:
                finished(rows)  # on this thread, so that Ctrl-C cannot cut a write short

    def attend(settings: Settings) -> None:
        try:
            with closing(Station(settings, stop, profiles, len(devices))) as station, suppress(Stopped):
                work(station)
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    threads = [Thread(target=attend, args=(settings,)) for settings in devices[: len(races)]]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            if error := outcomes.get():
                raise error
    finally:
        stop.set()
        for thread in threads:
            if thread.is_alive():
                thread.join()
