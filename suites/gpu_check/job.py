"""Runs a step's processes against its deadline, and passes on what they print."""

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
from functools import partial
from pathlib import Path

from suites.devices import Device
from suites.model.config import Notify

_GRACE_S = 10  # between the interrupt, which lets a tool write its report, and the kill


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


def python(*arguments: object) -> list[object]:
    """This interpreter's command. It looks for no module in the current folder."""
    return [sys.executable, "-P", "-u", *arguments]


def worker(*arguments: object) -> list[object]:
    return python("-m", "suites.gpu_check.worker", *arguments)


@dataclass(frozen=True)
class Job:
    name: str
    gpu: Device
    code: str  # names the source and torch, so that a later call goes on only with results of its own
    out: Path
    deadline: float  # on time.monotonic()
    say: Notify

    def left(self) -> float:
        """Seconds until the deadline."""
        return max(0.0, self.deadline - time.monotonic())

    def run(
        self,
        command: Sequence[object],
        variables: Mapping[str, str] | None = None,
        echo: bool = True,
        folder: Path | None = None,
    ) -> Ended:
        if not self.left():
            return Ended(None, "")
        words = list(map(str, command))
        self.say(f"$ {shlex.join(words)[:400]}")
        output, said, status = "", 0, None
        # A file, since a pipe would stay open for as long as any stray grandchild lives.
        with (
            tempfile.NamedTemporaryFile() as sink,
            Path(sink.name).open(encoding="utf-8", errors="replace") as source,
        ):
            process = subprocess.Popen(
                words,
                cwd=folder,
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
                # A shell's `&` makes a command ignore interrupts, and its children with it.
                preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
            )
            try:
                while status is None and self.left():
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(0.2)
                    output += source.read()
                    if echo and (end := output.rfind("\n", said)) >= 0:  # whole lines only
                        self.say(output[said:end])
                        said = end + 1
            finally:
                _stop(process)
                output += source.read()
                if echo and output[said:]:
                    self.say(output[said:].removesuffix("\n"))
        return Ended(status, output)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
