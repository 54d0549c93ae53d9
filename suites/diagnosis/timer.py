"""Times each remedy of one diagnosis against the step as written, and chooses the steps to time."""

from functools import partial
from statistics import geometric_mean

from suites.diagnosis import turns
from suites.diagnosis.remedies import AS_WRITTEN, Remedy
from suites.diagnosis.scout import scout
from suites.diagnosis.script import Script
from suites.diagnosis.subject import Program
from suites.diagnosis.turns import Effort, Turn, Window
from suites.diagnosis.worker import Job
from suites.diagnosis.workers import Workers
from suites.model.errors import Failed
from suites.results.diagnoses import Outcome


class Timer:
    def __init__(self, program: Program, workers: Workers, steps: int, step_s: float) -> None:
        self._program, self._workers, self._steps, self._step_s = program, workers, steps, step_s
        self._turns: list[Turn] = []
        self._written: list[tuple[Turn, Effort]] = []  # the turns of the step as written
        self.windows: dict[str, tuple[Window, Window]] = {}  # of a script as written, and under each remedy

    def timed(self, outcome: Outcome, remedy: Remedy, effort: Effort) -> Outcome:
        before, after = self._lengths(outcome, remedy, effort)

        def written(pair: int) -> Turn:
            try:
                return self._turn(AS_WRITTEN, before, effort, pair)
            except Failed as failed:
                raise Failed(
                    failed.status, f"the step as written failed beside it: {failed.reason}"
                ) from None

        return turns.paired(outcome, written, partial(self._turn, remedy, after, effort), effort)

    def ensure_written_is_timed(self) -> None:
        if not self._written:
            window = Window.within(self._steps, self._step_s, turns.SURVEY)
            self._turn(AS_WRITTEN, window if self._program.is_script else turns.SURVEY, turns.SURVEY, 0)

    @property
    def written(self) -> Outcome:
        best = [turn for turn, effort in self._written if effort.plain] or [turn for turn, _ in self._written]
        time_s = geometric_mean([turn.seconds for turn in best] or [self._step_s])
        peak = self._written[0][0].peak_bytes if self._written else None
        return Outcome(AS_WRITTEN.name, "ok", time_s=time_s, speedup=1.0, peak_bytes=peak)

    @property
    def often_contended(self) -> bool:
        return sum(turn.contended for turn in self._turns) > len(self._turns) / 4

    def _lengths(
        self, outcome: Outcome, remedy: Remedy, effort: Effort
    ) -> tuple[Window, Window] | tuple[Effort, Effort]:
        if not isinstance(self._program, Script):
            return effort, effort
        window = Window.within(self._steps, self._step_s, effort)
        windows = window, window
        if outcome.time_s:  # it is being confirmed
            timed = effort.timed_steps(self._step_s), effort.timed_steps(outcome.time_s)
            if max(timed) > window.timed:
                wanted = self._steps if self._program.capped else window.warm + max(timed) + 1
                work = partial(scout, self._steps, wanted)
                sizes = self._workers.run(Job(self._program, work, remedy, eager=True))
                windows = Window.comparable(window.warm, *timed, sizes)
        self.windows[remedy.name] = windows
        return windows

    def _turn(self, remedy: Remedy, length: Window | Effort, effort: Effort, pair: int) -> Turn:
        weighs = not (self._written if remedy is AS_WRITTEN else pair)
        work = partial(turns.take_turn, length, weighs)
        turn = self._workers.run(Job(self._program, work, remedy), bool(pair % 2), effort.plain)
        self._turns.append(turn)
        if remedy is AS_WRITTEN:
            self._written.append((turn, effort))
        return turn
