"""One device's workers. All implementations of a case run at one station."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from suites import devices
from suites.cases import Case
from suites.devices import host
from suites.errors import UsageError
from suites.measure.settings import Settings
from suites.runner import capacity
from suites.runner.worker import Died, Worker
from suites.selection import Race
from suites.store.schema import Row


class Station:
    def __init__(self, settings: Settings, stop: Event, profiles: Path | None, stations: int) -> None:
        self.device, self._profiles, self._stations = devices.get(settings.device), profiles, stations
        self._timer = Worker(settings, stop)
        self._fresh = Worker(replace(settings, allocator="system"), stop)
        self._profiler = Worker(settings, stop)  # apart, since a GPU profiler slows later launches
        self._workers = [self._timer, self._fresh, *([self._profiler] if profiles else [])]

    def open(self) -> None:
        workers = self._workers[: 1 if self.device.exclusive else None]
        for worker in workers:
            worker.start()
        for worker in workers:  # nothing may still be loading while anything is timed
            worker.wait_until_ready()
        try:
            self._free = self._timer.call("free_bytes"), host.available_bytes() // self._stations
            self._bandwidth = self._timer.call("bandwidth")
        except Died as death:
            raise UsageError(f"could not measure the bandwidth of {self.device.name}: {death}") from death

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def measure(self, race: Race) -> list[Row]:
        case, common = race.case, {"device": self.device.name, "other_processes": self._others()}
        if reason := capacity.refusal(case, self.device, *self._free):
            rows = {name: {"status": "out_of_memory", "reason": f"not run: {reason}"} for name in race.impls}
        else:
            rows = _survive(self._turn_of(self._timer), "race", case, race.impls, self._bandwidth)
            common["other_processes"] = self._others() or common["other_processes"]
            for name, again in _survive(self._turn_of(self._fresh), "rerun", case, _right(rows)).items():
                rows[name] |= _second_opinion(rows[name], again)
            if self._profiles:
                self._add_profiles(case, rows, self._profiles)
        return [case.columns() | {"impl": name} | common | rows[name] for name in race.impls]

    def _others(self) -> Any:
        return self.device.other_processes(sum(worker.is_open for worker in self._workers))

    def _turn_of(self, worker: Worker) -> Worker:
        for other in self._workers if self.device.exclusive else ():
            if other is not worker:
                other.close()
        return worker

    def _add_profiles(self, case: Case, rows: dict[str, Row], folder: Path) -> None:
        for name, answer in _survive(
            self._turn_of(self._profiler), "profile", case, _right(rows), folder
        ).items():
            if answer["status"] == "ok":  # folder is OUT/profiles/RUN_ID
                rows[name]["profile_path"] = Path(answer["path"]).relative_to(folder.parents[1]).as_posix()
            else:
                rows[name]["reason"] = f"no profile: {answer['reason']}"


def _right(rows: dict[str, Row]) -> list[str]:
    return [name for name, row in rows.items() if row["status"] == "ok"]


def _survive(worker: Worker, method: str, case: Case, impls: Sequence[str], *more: Any) -> dict[str, Row]:
    """Whichever implementation takes the worker down gets a row, and the others race again without it."""
    rows: dict[str, Row] = {}
    while remaining := [name for name in impls if name not in rows]:
        try:
            rows |= worker.call(method, case, remaining, *more)
        except Died as death:
            for name in remaining if death.place is None else [remaining[death.place]]:
                rows[name] = {"status": death.status, "reason": death.reason}
    return rows


def _second_opinion(row: Row, again: Row) -> Row:
    if again["status"] != "ok":
        note = {"reason": f"in a fresh process: {again['reason']}"}
        return note | {"status": again["status"]} if again["status"] in ("crashed", "timeout") else note
    same = again["digest"] == row["digest"]
    return {
        "deterministic": row["deterministic"] and same,
        "deterministic_process": same,
        "determinism_runs": row["determinism_runs"] + 1,
        "process_peak_bytes": again["process_peak_bytes"],
    }
