"""Runs a step's processes against its deadline, and copies what they print to the log."""

import enum
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PYTHON = os.environ.get("PYTHON") or sys.executable
GRACE_S = 10  # between the interrupt, which lets a process save its work, and the kill


class Verdict(enum.StrEnum):
    OK = "ok"
    FAILED = "FAILED"
    UNFINISHED = "unfinished"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True)
class Ended:
    status: int | None  # None if its time ran out
    output: str

    @property
    def verdict(self) -> Verdict:
        return {0: Verdict.OK, None: Verdict.UNFINISHED}.get(self.status, Verdict.FAILED)


@dataclass(frozen=True)
class Job:
    name: str
    out: Path
    deadline: float  # on time.monotonic()

    def share(self, fraction: float, name: str = "") -> "Job":
        """A job with that much of the time that is left."""
        now = time.monotonic()
        return Job(name or self.name, self.out, now + (self.deadline - now) * fraction)

    def say(self, text: str, end: str = "\n") -> None:
        with (self.out / "gpu-check.log").open("a", encoding="utf-8") as log:
            log.write(text + end)
        print(text, end=end, flush=True)

    def python(self, module: str, *arguments: object) -> Ended:
        return self.run([PYTHON, "-m", module, *arguments])

    def run(
        self, command: Sequence[object], variables: Mapping[str, str] | None = None, echo: bool = True
    ) -> Ended:
        if time.monotonic() >= self.deadline:
            return Ended(None, "")
        words = list(map(str, command))
        self.say(f"$ {shlex.join(words)[:400]}")
        output, status = "", None
        # A file, since a pipe would stay open for as long as any stray grandchild lives.
        with (
            tempfile.NamedTemporaryFile() as sink,
            Path(sink.name).open(encoding="utf-8", errors="replace") as source,
        ):
            process = subprocess.Popen(
                words,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )

            def relay() -> str:
                if (text := source.read()) and echo:
                    self.say(text, end="")
                return text

            try:
                while status is None and time.monotonic() < self.deadline:
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(0.2)
                    output += relay()
            finally:
                _stop(process)
                output += relay()
        return Ended(status, output)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
