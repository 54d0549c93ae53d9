"""One diagnosis: the training as written, and then each remedy against it. Every run is a worker's job."""

import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import embedlab
from suites.diagnosis import survey, training, turns
from suites.diagnosis.correctness import Judge, Parameters
from suites.diagnosis.remedies import AS_WRITTEN, COMPILE, COMPILE_ENABLED, Remedy
from suites.diagnosis.repeats import Repeats
from suites.diagnosis.script import FEWEST_STEPS, Script
from suites.diagnosis.subject import Build, Functions, Program, StepFunction
from suites.diagnosis.timer import Timer
from suites.diagnosis.worker import Job, Start
from suites.diagnosis.workers import Workers
from suites.model.config import DIAGNOSED_STEPS, Notify, RunConfig
from suites.model.errors import Failed, UsageError
from suites.results import diagnoses, diagnosis_text, new_run_id
from suites.results.diagnoses import COMPILED, COMPILED_LOOKUP, CURES, ENABLE, Outcome
from suites.results.diagnosis_text import Report
from suites.results.files import check_writable
from suites.results.step_digests import Digests

_BUILD_S = 3600
_UNFINISHED = "This diagnosis was stopped before its end. Some remedies were not tried or not confirmed."


def diagnose(
    build: Build,
    step: StepFunction,
    *,
    name: str | None = None,
    out: str | os.PathLike[str] | None = RunConfig.out,
    say: Notify = lambda text: None,
    steps: int = DIAGNOSED_STEPS,
    timeout: float = RunConfig.timeout,
) -> Report:
    """Measure how much of a training step its lookups take, and what each remedy gains.

    `build()` returns a new model and its optimizer, and `step(model, optimizer)` takes one step. Both run
    many times, in forks of this process, or in this process itself where a fork cannot train.
    The report is titled `name` and stored under `out`, unless that is None. `say` is called with each line
    of progress. The bits of two runs are compared over `steps` steps. A fork that finishes no step in
    `timeout` seconds is ended.
    """
    if not (callable(build) and callable(step)):
        raise UsageError("diagnose takes two functions: build(), and step(model, optimizer)")
    with Functions.lend(build, step) as program:
        return run(program, Workers.of_caller(program, timeout), name, out, say, steps)


def run(
    program: Program,
    workers: Workers,
    name: str | None,
    out: str | os.PathLike[str] | None,
    say: Notify,
    steps: int,
) -> Report:
    if steps < FEWEST_STEPS:
        raise UsageError(f"a diagnosis needs at least {FEWEST_STEPS} steps, not {steps}")
    folder = None if out is None else Path(out).expanduser().resolve()  # before the user's code can move
    if folder:
        check_writable(folder)
    with closing(workers), tempfile.TemporaryDirectory(prefix="embedlab-") as scratch:
        if isinstance(program, Script):
            program = replace(program, scratch=Path(scratch))
        session = _Session(program, workers, say, steps, Path(scratch), folder)
        try:
            return session.report(name)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"The rows so far are in {session.path}" * bool(session.path)) from None
        except Failed as failed:
            what = "the script" if program.is_script else "the step as written"
            output = f"\n\n{failed.output}" if failed.output else ""
            raise UsageError(f"{what} cannot be diagnosed: {failed.reason}{output}") from None


class _Session:
    def __init__(
        self, program: Program, workers: Workers, say: Notify, steps: int, scratch: Path, out: Path | None
    ) -> None:
        self._program, self._workers, self._say, self._steps = program, workers, say, steps
        self._scratch, self._out = scratch, out
        self._remarks: list[str] = []
        self._rows: dict[Remedy, Outcome] = {}
        self.path: Path | None = None  # of the stored report

    def report(self, name: str | None) -> Report:
        self._study_as_written(name)
        self._keep(finished=False)
        tried = self._worth_trying()
        if any("embedlab" in remedy.code for remedy in tried if not remedy.excuse):
            self._load_kernels()
        for remedy in tried:
            self._note(remedy, self._try(remedy))
        self._confirm()
        self._timer.ensure_written_is_timed()
        return self._keep(finished=True)

    def _study_as_written(self, name: str | None) -> None:
        started, is_script = datetime.now(UTC), self._program.is_script
        self._say("Taking its first steps, and timing its lookups")
        work = partial(survey.survey, self._steps, not is_script)
        self._survey = found = self._workers.run(Job(self._program, work, eager=True))
        self._program = found.script or self._program
        self._timer = Timer(self._program, self._workers, self._steps, found.step_s)
        self._say(f"Recording the bits of {self._steps} steps")
        initial = self._scratch / "initial"
        self._first = first = self._workers.run(
            Job(self._program, partial(training.record, self._steps, initial))
        )
        self._plan = training.plan_for(first.digests, restarts=not is_script)
        repeats = Repeats(self._program, self._workers, first, self._say, self._remarks.append)
        self._divergence = divergence = repeats.divergence()
        self._report = Report(
            diagnosis_id=new_run_id(started),
            name=name or found.name,
            machine=found.machine,
            outcomes=(),
            sites=found.sites,
            divergence=divergence,
            digests=first.digests,
            data_share=found.data_share,
            needs_seed=repeats.needs_seed() if is_script and not divergence else None,
            other_threads=repeats.on_other_threads()
            if found.device_type == "cpu" and not divergence
            else None,
        )
        self._judge = Judge(
            Parameters.load(initial), self._reference(), partial(self._parameters, eager=True)
        )
        if divergence:
            self._judge.allow_for(self._parameters(AS_WRITTEN))
        if not self._judge.finite:
            self._remarks.append("Caution: the step as written leaves NaN or infinity in its parameters.")

    def _reference(self) -> Parameters:
        try:
            return self._parameters(AS_WRITTEN)
        except Failed as failed:  # one that has nothing to do with the checkpoint comes again below
            if not self._plan.restarts_after:
                raise
            self._plan = replace(self._plan, restarts_after=None)
            self._remarks.append(
                "No remedy was checked through a checkpoint, because that failed for the step as written: "
                + failed.reason
            )
        return self._parameters(AS_WRITTEN)

    def _parameters(self, remedy: Remedy, eager: bool = False) -> Parameters:
        return self._trained(remedy, 0, eager)[0]

    def _trained(self, remedy: Remedy, steps: int, eager: bool = False) -> tuple[Parameters, Digests]:
        path = self._scratch / "final"
        work = partial(training.train, self._plan, steps, path)
        digests = self._workers.run(Job(self._program, work, remedy, eager=eager))
        return Parameters.load(path), digests

    def _worth_trying(self) -> list[Remedy]:
        if self._report.sites.empty:  # then only a difference between runs is left to cure
            return [remedy for remedy in self._survey.remedies if self._divergence and remedy.name in CURES]
        excuse = None
        if self._first.compiled:
            excuse = "the step already runs compiled code"
        elif not self._report.lookups_matter:
            excuse = "it takes long to try, and the lookups take too little of the step"
        return [
            replace(remedy, excuse=remedy.excuse or excuse) if remedy.compiles else remedy
            for remedy in self._survey.remedies
        ]

    def _load_kernels(self) -> None:
        """A first build takes longer than a step may. If it fails, each of our remedies will say why."""
        try:
            self._workers.run(Job(self._program, partial(_load, self._survey.device_type)), limit_s=_BUILD_S)
        except Failed as failed:
            self._say(f"embedlab's kernels did not build: {failed.reason}")

    def _try(self, remedy: Remedy) -> Outcome:
        if remedy.excuse:
            return Outcome(remedy.name, "skipped", remedy.excuse)
        self._say(f"Trying {remedy.name}")

        def measure() -> Outcome:
            # A cure must last through all the steps in which the training as written differed.
            steps = self._steps if self._divergence else 0
            parameters, first = self._trained(remedy, steps)
            again = Job(self._program, partial(training.train, self._plan, steps, None), remedy)
            repeats = self._workers.run(again, twin=True) == first
            outcome = Outcome(remedy.name, "ok", code=remedy.code, reproducible=repeats)
            outcome = replace(outcome, compared_steps=max(steps, self._plan.checked_after))
            same_data = not (self._divergence and self._divergence.other_inputs)
            outcome = self._judge.judged(outcome, parameters, same_data)
            return self._timer.timed(outcome, remedy, turns.SURVEY) if outcome.status == "ok" else outcome

        return _guarded(remedy, measure)

    def _confirm(self) -> None:
        """The best of several noisy figures flatters, so what may be advised is timed afresh."""
        confirmed: set[Remedy] = set()
        while self._report.lookups_matter and (remedy := self._contender(confirmed)):
            self._say(f"Confirming {remedy.name}")
            confirmed.add(remedy)
            timed = partial(self._timer.timed, self._rows[remedy], remedy, turns.CONFIRMATION)
            self._note(remedy, _guarded(remedy, timed))
            best = diagnoses.winner(list(self._rows.values()))
            if remedy.name == COMPILE_ENABLED.name and best is self._rows[remedy]:
                self._rows[COMPILE] = self._try(COMPILE)  # the compiler alone may deserve the credit
                self._note(remedy, self._rows.pop(remedy), COMPILE)

    def _contender(self, confirmed: set[Remedy]) -> Remedy | None:
        """The advice so far, or else the fastest remedy, whose few pairs may not have shown its gain."""
        best = diagnoses.winner(list(self._rows.values()))
        fastest = max(self._rows.values(), key=lambda row: row.speedup or 0, default=None)
        hopeful = [best, fastest if fastest and (fastest.speedup or 0) >= diagnoses.WORTHWHILE else None]
        remedies = (remedy for row in hopeful for remedy, own in self._rows.items() if own is row)
        return next((remedy for remedy in remedies if remedy not in confirmed), None)

    def _note(self, remedy: Remedy, outcome: Outcome, shown: Remedy | None = None) -> None:
        self._rows[remedy] = outcome
        self._keep(finished=False)
        self._say(f"  {diagnosis_text.progress(self._rows[shown or remedy])}")

    def _keep(self, finished: bool) -> Report:
        """The report so far. It is stored after each row, so that a stop loses none."""
        written = replace(self._timer.written, reproducible=not self._divergence, compared_steps=self._steps)
        divergence = self._divergence
        if divergence and not divergence.op and divergence.step and self._first.compiled:
            # The runs that were traced ran eagerly, and did not differ.
            cured = any(row.remedy == ENABLE and row.reproducible for row in self._rows.values())
            blamed = COMPILED_LOOKUP if cured else COMPILED
            divergence = replace(divergence, op=blamed.op, is_lookup=blamed.is_lookup)
        report = replace(
            self._report,
            outcomes=(written, *self._rows.values()),
            divergence=divergence,
            notes=(*self._notes(), *[_UNFINISHED] * (not finished)),
        )
        self.path = diagnoses.write(report, self._out) if self._out else None
        return replace(report, path=self.path)

    def _notes(self) -> list[str]:
        notes = [*self._remarks]
        if self._timer.often_contended:
            notes.append(
                "Caution: the step often waited for a core. Other programs, or its own DataLoader workers, "
                "kept the machine busy."
            )
        if self._first.compiled:
            notes.append(
                "The step runs compiled code. The remedies ran so too, but the shares and any traced op are "
                "from eager runs."
            )
        if not self._workers.isolated:
            notes.append(
                "Every run was in the calling process, whose forks cannot train. Its used heap may hide "
                "a part of a gain; `embedlab diagnose` starts new processes."
            )
        best = diagnoses.winner(list(self._rows.values()))
        if best and best.remedy in self._timer.windows:
            notes.append(
                "The advice's speed-up is from {} of the script as written, and {} with the advice. It "
                "leaves out whatever the script does only later.".format(*self._timer.windows[best.remedy])
            )
        if self._survey.where and any(row.code for row in self._rows.values()):
            notes.append(self._survey.where)
        return notes


def _guarded(remedy: Remedy, measure: Callable[[], Outcome]) -> Outcome:
    try:
        return measure()
    except Failed as failed:
        return Outcome(remedy.name, failed.status, failed.reason, code=remedy.code)


def _load(device_type: str, _: Start) -> None:
    embedlab.load(device_type)
