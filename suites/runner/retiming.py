"""Timing a run's close races and unsteady rows again, each time in a fresh process."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock, Timer

from suites.engine.process import Stopped
from suites.model.cases import Task
from suites.model.config import Notify
from suites.model.errors import UsageError
from suites.model.measurement import FAILURES, IN_A_FRESH_PROCESS, MEASURED, Measurement, Row
from suites.results import processes
from suites.runner.device_workers import DeviceWorkers
from suites.runner.journal import Journal

ANNOUNCEMENT = "timing close races again"


@dataclass
class Retimer:
    journal: Journal
    tasks: Sequence[Task]
    share: float  # of the time that a device's cases took
    code_is_unchanged: Callable[[], bool]  # a fresh process loads the kernels and the plug-ins anew
    announce: Notify
    say: Notify
    _given_up: set[str] = field(default_factory=set)  # cases

    def run(self, workers: DeviceWorkers, spent_s: float, turn: Lock) -> None:
        """Go over the device's doubtful cases until none is left, or until their share of `spent_s` is."""
        if not (self.share and self.journal.done):
            return
        deadline = Timer(self.share * spent_s, workers.stop.set)
        deadline.start()
        try:
            with suppress(Stopped):
                if tasks := self._doubtful(workers.device.name):
                    with turn:
                        self.announce(f"{ANNOUNCEMENT}, for at most {deadline.interval:.0f} s")
                while tasks and not workers.stop.is_set():
                    self._time_once(workers, tasks, turn)
                    tasks = self._doubtful(workers.device.name)
        except _CannotGoOn as cause:
            self.say(f"Close races were not all timed again: {cause}")
        finally:
            deadline.cancel()

    def _doubtful(self, device: str) -> list[Task]:
        from suites.results import close_races, ranking  # which import pandas

        run = ranking.enrich(self.journal.table.to_pandas(ignore_metadata=True))
        timed = run[run["measured"] & (run["device"] == device) & ~run["case"].isin(self._given_up)]
        impls, cases = timed.groupby("case")["impl"].agg(tuple), {t.case.id: t.case for t in self.tasks}
        return [Task(cases[case], impls[case]) for case in close_races.to_time_again(run) if case in impls]

    def _time_once(self, workers: DeviceWorkers, tasks: Sequence[Task], turn: Lock) -> None:
        found: dict[str, dict[str, Measurement]] = {}
        if not self.code_is_unchanged():
            raise _CannotGoOn("the code has changed since the run began.")
        try:
            workers.start_afresh()
            for task in tasks:
                found[task.case.id] = workers.retime(task)
        except UsageError as error:
            raise _CannotGoOn(error) from error
        finally:
            if found:
                with turn:
                    self._store(found, workers.device.name)

    def _store(self, found: dict[str, dict[str, Measurement]], device: str) -> None:
        rows = self.journal.table.to_pylist()
        timed: dict[str, list[Row]] = {}
        for row in rows:
            if row["device"] == device and row["status"] in MEASURED and row["time_median_s"]:
                timed.setdefault(row["case"], []).append(row)
        for case, again in found.items():
            for row in timed[case]:
                _note_trouble(row, again[row["impl"]])
            standing = [row for row in timed[case] if row["status"] in MEASURED]
            taken = {name: each.times for name, each in again.items() if each.times}
            if standing and len(taken) == len(standing):
                processes.add(standing, taken)
            else:  # as when memory ran out. The rows of a case must all come from the same processes
                self._given_up.add(case)
        own = [row for case in timed.values() for row in case]
        usual = processes.usual_spread(own)
        for row in own:
            row["usual_spread"] = usual
        self.journal.replace(rows)


class _CannotGoOn(Exception):
    """The rows stand as they are."""


def _note_trouble(row: Row, again: Measurement) -> None:
    if again.status in FAILURES:
        row.update(status=again.status, reason=f"{IN_A_FRESH_PROCESS}{again.reason}")
    if again.other_processes:
        row["other_processes"] = max(row["other_processes"] or 0, again.other_processes)
