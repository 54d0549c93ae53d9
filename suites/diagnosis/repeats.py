"""Whether the training as written repeats: from one seed, from another, and on another number of threads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from suites.diagnosis import divergence, training
from suites.diagnosis.subject import Program
from suites.diagnosis.training import Recorded
from suites.diagnosis.worker import Job
from suites.diagnosis.workers import Workers
from suites.model.config import Notify
from suites.model.errors import Failed
from suites.results import step_digests, words
from suites.results.diagnoses import Divergence, OtherThreads


@dataclass
class Repeats:
    """Each answer takes new runs, and holds them against `first`. One that cannot be had is a remark."""

    program: Program
    workers: Workers
    first: Recorded
    say: Notify
    remark: Callable[[str], object]

    def divergence(self) -> Divergence | None:
        self.say("Running it again, to compare the bits of each step")
        return self._located(self._again(), None)

    def needs_seed(self) -> bool | None:
        """Whether it repeats only because the diagnosis seeds it."""
        try:
            return self._again(seed=1).digests != self.first.digests
        except Failed as failed:
            self.remark(f"A run from another seed failed: {failed.reason}")
            return None

    def on_other_threads(self) -> OtherThreads | None:
        threads = 1 if self.first.threads > 1 else 2
        self.say(f"Running it on {words.count(threads, 'thread')}")
        try:
            other = self._again(threads=threads)
        except Failed as failed:
            self.remark(f"A run on {words.count(threads, 'thread')} failed: {failed.reason}")
            return None
        if other.threads != threads:
            self.remark("No other number of threads was tried, because the training sets its own.")
            return None
        return OtherThreads(threads, self._located(other, threads))

    def _again(self, seed: int = 0, threads: int | None = None) -> Recorded:
        work = partial(training.record, len(self.first.digests) - 1, None)
        return self.workers.run(Job(self.program, work, seed=seed, threads=threads), twin=True)

    def _located(self, other: Recorded, threads: int | None) -> Divergence | None:
        if not (parted := step_digests.first_difference(self.first.digests, other.digests)):
            return None
        step, thing = parted
        unseen = Divergence(None, None, step, first_changed=thing)
        if not step:
            return replace(unseen, is_lookup=False, other_inputs=True)
        self.say(f"Finding the op that first differs, in step {step}")
        try:
            found = self._traced(step, step, threads)
            # A race may strike in another step next time, and a value may come from an earlier step.
            if not found or (found.other_inputs and step > 1):
                found = self._traced(1, step if found else len(other.digests) - 1, threads) or found
        except Failed as failed:
            self.remark(f"The runs that look for the op failed: {failed.reason}")
            return unseen
        return replace(found, first_changed=thing if found.step == step else None) if found else unseen

    def _traced(self, first: int, last: int, threads: int | None) -> Divergence | None:
        job = Job(self.program, partial(divergence.trace, last, range(first, last + 1)), eager=True)
        twin = replace(job, threads=threads)
        return divergence.first_difference(self.workers.run(job), self.workers.run(twin, twin=True))
