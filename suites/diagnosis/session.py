"""One diagnosis: the step as written, and then each remedy in paired turns with it."""

import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
import torch

import embedlab
from suites.devices import allocator
from suites.diagnosis import divergence, processes, shares, training, turns
from suites.diagnosis.correctness import Judge
from suites.diagnosis.remedies import AS_WRITTEN, ENABLE, Remedy, remedies
from suites.diagnosis.subject import Build, Script, StepFunction, Subject, left_as_found
from suites.engine.examine import failure
from suites.model.config import Notify, RunConfig
from suites.model.errors import UsageError
from suites.results import diagnoses, new_run_id, words
from suites.results.diagnoses import COMPILED, COMPILED_LOOKUP, OUTSIDE, PARTS, UNSEEN, Divergence, Outcome
from suites.results.diagnosis_text import Report
from suites.results.files import check_writable

_WATCHED_STEPS = 4


class _UsersError(Exception):
    """The step as written failed while a remedy was being timed, which is not that remedy's fault."""


def _users_own(turn: turns.Turn) -> turns.Turn:
    def guarded() -> float:
        try:
            return turn()
        except Exception as error:
            raise _UsersError(error) from None

    return guarded


def diagnose(
    build: Build,
    step: StepFunction,
    *,
    name: str | None = None,
    out: str | os.PathLike[str] | None = RunConfig.out,
    say: Notify = lambda text: None,
    file: processes.ModelFile | None = None,
) -> Report:
    """Measure how much of a training step its lookups take, and what each remedy gains.

    `build()` returns a new model and its optimizer, and `step(model, optimizer)` takes one step. Both run
    many times, in this process. The report is titled `name` and stored under `out`, unless that is None.
    `say` is called with each line of progress.
    Given the `file` that defines both, advice for a CPU is confirmed in new processes.
    """
    if not (callable(build) and callable(step)):
        raise UsageError("diagnose takes two functions: build(), and step(model, optimizer)")
    folder = None if out is None else Path(out).expanduser().resolve()  # before the user's code can move
    if folder:
        check_writable(folder)
    with left_as_found(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse invariant checks")  # stock's sparse optimizers say so
        report = _Session(Script(build, step), say, file).report(name)
    return replace(report, path=diagnoses.write(report, folder)) if folder else report


class _Session:
    def __init__(self, script: Script, say: Notify, file: processes.ModelFile | None) -> None:
        self._script, self._say, self._busy = script, say, list[bool]()
        say("Building the model, and taking its first steps")
        # The second is built first: were they one model, any step would train the user's own.
        other, base = Subject(script), Subject(script)
        if {p.data_ptr() for p in other.parameters() if p.numel()} & {
            p.data_ptr() for p in base.parameters()
        }:
            raise UsageError("build() must make a new model on each call, but two calls share parameters")
        del other
        self._base, self._device = base, base.device
        self._device.open()
        self._file = file if self._device.type == "cpu" else None
        self._remarks: list[str] = []

    def report(self, name: str | None) -> Report:
        started = datetime.now(UTC)
        spare, repeats = self._train_as_written()
        self._compiled = "torch._dynamo" in sys.modules and divergence.runs_compiled_code(spare.run)
        self._say("Timing its lookups")
        sites, step_s, watched = self._shares(spare)
        tried = list(remedies(spare.model, spare.optimizer, watched)) if watched.calls else []
        del spare, watched
        self._divergence: Divergence | None = None
        if not repeats:
            self._say("Finding where two runs first differ")
            self._divergence = divergence.find(lambda: partial(Subject(self._script).train, self._plan.total))
        if any("embedlab" in remedy.code for remedy in tried if not remedy.excuse):
            self._load_kernels()

        self._written = turns.turn_of(self._base, self._busy)
        outcomes = [self._try(remedy) for remedy in tried]
        self._confirm(tried, outcomes)
        if self._divergence == UNSEEN and self._compiled:  # the runs that were watched ran eagerly
            cured = any(each.remedy == ENABLE.name and each.reproducible for each in outcomes)
            self._divergence = COMPILED_LOOKUP if cured else COMPILED
        timed = [outcome.baseline_s for outcome in outcomes if outcome.baseline_s]
        as_written = Outcome(AS_WRITTEN.name, "ok", time_s=median(timed or [step_s]), speedup=1.0)
        as_written = replace(as_written, peak_bytes=self._peak(self._base), reproducible=repeats)
        return Report(
            diagnosis_id=new_run_id(started),
            name=name or type(self._base.model).__name__,
            machine=f"{self._device.model}, torch {torch.__version__}, {torch.get_num_threads()} threads, "
            f"{'retained' if allocator.is_retained() else 'system'} allocator",
            outcomes=(as_written, *outcomes),
            sites=sites,
            divergence=self._divergence,
            notes=tuple(self._notes()),
        )

    def _train_as_written(self) -> tuple[Subject, bool]:
        """Twice, to see whether it repeats. It also gives the second run's model."""
        start = self._base.snapshot()
        self._plan = training.Plan(training.steps_to_learn(self._base))
        first = None
        try:
            first = training.train(self._script, AS_WRITTEN, self._plan)
        except Exception as error:  # one that has nothing to do with the checkpoint comes again below
            self._plan = replace(self._plan, restarts=False)
            self._remarks.append(
                "No remedy was checked through a checkpoint, because that failed for the step as written: "
                + failure(error)[1]
            )
        first = first or training.train(self._script, AS_WRITTEN, self._plan)
        self._judge = Judge(self._script, self._plan, start, first.subject)
        fingerprint = first.fingerprint
        del first
        second = training.train(self._script, AS_WRITTEN, self._plan)
        self._judge.allow_for(second.subject)
        if not self._judge.finite:
            self._remarks.append("Caution: the step as written leaves NaN or infinity in its parameters.")
        return second.subject, second.fingerprint == fingerprint

    def _load_kernels(self) -> None:
        """Before any clock runs. If it fails, each of our remedies will say why."""
        try:
            embedlab.load(self._device.type)
        except embedlab.BuildError as error:
            self._say(f"embedlab's kernels did not build: {error}")

    def _shares(self, spare: Subject) -> tuple[pd.DataFrame, float, shares.Watched]:
        """Means over a few steps, and the step's own time. One more comes first, as a warm-up."""
        records, step_s = [], 0.0
        with torch.compiler.set_stance("force_eager"):
            for turn in range(1 + _WATCHED_STEPS):
                watched = shares.watch(spare.model, spare.run, self._device.synchronize)
                step_s += watched.step_s / _WATCHED_STEPS if turn else 0
                records += [
                    (*site, calls, *(watched.seconds[site, part] for part in PARTS))
                    for site, calls in (watched.calls.items() if turn else ())
                ]
        times = [f"{part}_s" for part in PARTS]
        totals = pd.DataFrame(records, columns=["site", "op", "calls", *times]).groupby(["site", "op"]).sum()
        sites = (totals.astype(float) / _WATCHED_STEPS).reset_index()
        sites["share"] = sites[times].sum(axis=1) / step_s
        return sites.sort_values("share", ascending=False, ignore_index=True), step_s, watched

    def _try(self, remedy: Remedy) -> Outcome:
        outcome = Outcome(remedy.name, "skipped", remedy.excuse)
        if remedy.excuse:
            return outcome
        self._say(f"Trying {remedy.name}")
        outcome = replace(outcome, code=remedy.code)

        def measure() -> Outcome:
            first = training.train(self._script, remedy, self._plan).fingerprint
            subject, second = training.train(self._script, remedy, self._plan)
            same_data = self._divergence != OUTSIDE
            repeats = second == first if same_data else None
            checked = self._judge.judged(replace(outcome, reproducible=repeats), subject, same_data)
            if checked.status != "ok":
                return checked
            return self._timed(replace(checked, peak_bytes=self._peak(subject)), subject, turns.SURVEY)

        return self._guarded(outcome, measure)

    def _confirm(self, tried: Sequence[Remedy], outcomes: list[Outcome]) -> None:
        """The best of several noisy figures flatters, so what may be advised is timed afresh."""
        confirmed: set[str] = set()
        while (outcome := diagnoses.winner(outcomes)) and outcome.remedy not in confirmed:
            place = outcomes.index(outcome)
            self._say(f"Confirming {outcome.remedy}")
            confirmed.add(outcome.remedy)
            outcomes[place] = self._guarded(outcome, partial(self._confirmed, outcome, tried[place]))

    def _guarded(self, outcome: Outcome, measure: Callable[[], Outcome]) -> Outcome:
        try:
            return measure()
        except _UsersError as error:
            raise error.args[0] from None
        except Exception as error:
            status, reason = failure(error)
            return Outcome(outcome.remedy, status, reason, code=outcome.code)
        finally:
            gc.collect()

    def _peak(self, subject: Subject) -> int | None:
        with subject.context():
            return self._device.peak_bytes(subject.run)

    def _timed(self, outcome: Outcome, subject: Subject, effort: turns.Effort) -> Outcome:
        return turns.paired(outcome, _users_own(self._written), turns.turn_of(subject, self._busy), effort)

    def _confirmed(self, outcome: Outcome, remedy: Remedy) -> Outcome:
        if not self._file:
            return self._timed(outcome, Subject(self._script, remedy).train(), turns.CONFIRMATION)
        with processes.sides(self._file, remedy.code, self._busy) as (written, remedied):
            outcome = turns.paired(outcome, _users_own(written), remedied, turns.CONFIRMATION)
        self._remarks.append(
            f"The row of {remedy.name} is from two new processes, as plain scripts would run. "
            f"There the step as written took {words.seconds(outcome.baseline_s or 0)}."
        )
        return outcome

    def _notes(self) -> list[str]:
        notes = [*self._remarks]
        if sum(self._busy) > len(self._busy) / 4:
            notes.append("Caution: the machine was busy during these timings. Rerun when it is idle.")
        if self._compiled:
            notes.append(
                "The model is compiled. The shares are those of its eager step; the remedies ran compiled."
            )
        return notes
