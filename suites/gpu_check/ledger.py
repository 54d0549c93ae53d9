"""What became of each check of a step. After a device fault, a new process goes on from this record."""

import json
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from suites.gpu_check.job import Ended, Job, Verdict
from suites.model.errors import Skipped

# What "ran" under a tool has not passed until that tool's report is read.
State = Literal["waiting", "started", "ran", "interrupted", "passed", "skipped", "failed"]
Work = Mapping[str, Callable[[], object]]  # checks by name
_VARIABLE = "GPU_CHECK_LEDGER"


class Wrong(Exception):
    """A check found a wrong result. Unlike other errors, it leaves the GPU usable."""


@dataclass(frozen=True)
class Ledger:
    path: Path
    key: str  # the step, its code and the GPU's model; one file holds many

    @classmethod
    def inherited(cls) -> "Ledger":
        path, key = json.loads(os.environ[_VARIABLE])
        return cls(Path(path), key)

    def variables(self) -> dict[str, str]:
        """What a child process needs for `inherited`."""
        return {_VARIABLE: json.dumps([str(self.path), self.key])}

    def record(self, items: Iterable[str], state: State) -> None:
        with self.path.open("a") as file:
            # The newline comes first, so that a line torn by a kill spoils no other.
            file.writelines(f"\n{json.dumps([self.key, item, state])}" for item in items)

    def states(self) -> dict[str, State]:
        states = {}
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            with suppress(ValueError):
                key, item, state = json.loads(line)
                if key == self.key:
                    states[item] = state
        return states

    def having(self, *wanted: State) -> list[str]:
        states = self.states()
        return [item for state in wanted for item in states if states[item] == state]

    def left(self) -> list[str]:
        """What ran out of time comes last, since it may be a hang."""
        return self.having("waiting", "interrupted")

    def plan(self, items: Iterable[str]) -> list[str]:
        """Those of `items` that are left, in the order to run them."""
        known, items = self.states(), dict.fromkeys(items)
        self.record((item for item in items if item not in known), "waiting")
        return [item for item in self.left() if item in items]

    def run_each(self, work: Work, most: int | None = None) -> int:
        """Stops at an error, which may have left the GPU unusable. Returns an exit status."""
        status = 0
        for item in self.plan(work)[:most]:
            self.record([item], "started")
            print(item, flush=True)
            try:
                work[item]()
                self.record([item], "ran")
            except Skipped as reason:
                print(f"  skipped: {reason}")
                self.record([item], "skipped")
            except Wrong as fault:
                print(f"  wrong: {fault}")
                self.record([item], "failed")
                status = 1
            except Exception:
                traceback.print_exc(file=sys.stdout)
                self.record([item], "failed")
                return 1
        return status


def work_through(
    job: Job,
    command: Sequence[object],
    variables: Mapping[str, str] | None = None,
    review: Callable[[Ledger, Ended, list[str]], None] | None = None,
    folder: Path | None = None,
) -> Verdict:
    """Runs `command`, which follows the ledger, again and again for as long as it gets further.

    `review` hears how a process ended and which items ran. They pass unless it records otherwise.
    """
    ledger = Ledger(job.out / "progress.jsonl", f"{job.name} {job.code} {job.gpu.model}")
    ledger.record(ledger.having("started", "ran"), "interrupted")  # the last call was stopped
    verdicts = set()
    while True:
        settled = set(ledger.having("passed", "skipped", "failed"))
        ended = job.run(command, {**(variables or {}), **ledger.variables()}, folder=folder)
        verdicts.add(ended.verdict)
        ledger.record(ledger.having("started"), "interrupted" if ended.status is None else "failed")
        if review:
            review(ledger, ended, ledger.having("ran"))
        ledger.record(ledger.having("ran"), "passed")
        got_further = set(ledger.having("passed", "skipped", "failed")) > settled
        if ended.status is None or not got_further or not ledger.left():
            break

    counts = Counter(ledger.states().values())
    job.say(", ".join(f"{count} {state}" for state, count in counts.items()) or "Nothing ran.")
    for item in ledger.having("failed"):
        job.say(f"failed: {item}")
    if Verdict.FAILED in verdicts or counts["failed"]:
        return Verdict.FAILED
    if Verdict.UNFINISHED in verdicts:
        return Verdict.UNFINISHED
    return Verdict.OK if counts["passed"] and not ledger.left() else Verdict.FAILED
