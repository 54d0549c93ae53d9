"""What became of each test or case of a step. A new process, on this machine or another, goes on from it."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# What "ran" under a tool has not passed until that tool's report is read.
State = Literal["waiting", "started", "ran", "interrupted", "passed", "skipped", "failed"]
_VARIABLE = "GPU_CHECK_LEDGER"


@dataclass(frozen=True)
class Ledger:
    path: Path
    key: str  # the step and its code; one file holds many

    @classmethod
    def inherited(cls) -> "Ledger":
        key, _, path = os.environ[_VARIABLE].partition(":")
        return cls(Path(path), key)

    def variables(self) -> dict[str, str]:
        """What a child process needs for `inherited`."""
        return {_VARIABLE: f"{self.key}:{self.path}"}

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

    def run_each(self, work: Mapping[str, Callable[[], object]], most: int | None = None) -> int:
        """Stops at a failure, which may have left the GPU unusable. Returns an exit status."""
        for item in self.plan(work)[:most]:
            self.record([item], "started")
            print(item, flush=True)
            try:
                work[item]()
            except Exception:
                traceback.print_exc(file=sys.stdout)
                self.record([item], "failed")
                return 1
            self.record([item], "ran")
        return 0
