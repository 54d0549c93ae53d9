"""A worker process, seen from its parent. It is replaced when it dies or hangs, and never outlives it."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from threading import Event
from time import monotonic
from typing import Any

from suites.devices import allocator, host
from suites.errors import UsageError, cause_in
from suites.measure.settings import Settings
from suites.runner.serve import PULSE

_POLL_S = 0.25
_HARNESS_TIMEOUT_S = 900  # start-up, inputs and the reference are not what --timeout limits
# Blocks until the parent's end of a pipe closes, which even kill -9 does, then ends the worker's group.
_WATCHDOG = 'read line; kill -s KILL -- "-$0"'
# The worker must import the very code that its parent did.
_BOOT = "import sys; sys.path[:] = {path!r}; from suites.runner.serve import main; main()"


class Stopped(Exception):
    """The run is being given up."""


class Died(Exception):
    def __init__(self, status: str, reason: str, place: int | None) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason
        self.place = place  # of the implementation that was running


class Worker:
    def __init__(self, settings: Settings, stop: Event) -> None:
        self._settings, self._stop = settings, stop
        self._resources: ExitStack | None = None
        self._ready = False

    @property
    def is_open(self) -> bool:
        return self._ready

    def start(self) -> None:
        """Launch the process, without waiting for it."""
        if self._resources:
            return
        self._resources = resources = ExitStack()
        self._log = resources.enter_context(tempfile.TemporaryFile("ab+", buffering=0))  # noqa: SIM115
        self._pulse = resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._pulse.write(PULSE.pack(0, -1))
        self._connection, theirs = Pipe()
        resources.enter_context(self._connection)
        shared = (theirs.fileno(), self._pulse.fileno())
        environment = allocator.environment(self._settings.allocator)
        environment.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # the deterministic flag insists
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT.format(path=list(map(str, sys.path))), *map(str, shared)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=shared,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        resources.callback(self._process.wait)
        resources.callback(self._kill)
        watchdog = ["/bin/sh", "-c", _WATCHDOG, str(self._process.pid)]
        quiet = subprocess.DEVNULL
        resources.enter_context(
            subprocess.Popen(
                watchdog, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
            )
        )

    def wait_until_ready(self) -> None:
        if self._resources and self._process.poll() is not None and self._ready:
            self.close()  # it died while idle, which is no case's fault
        self.start()
        if not self._ready:
            try:
                self._exchange(self._settings)
            except Died as death:
                device = self._settings.device
                advice = "" if device == "cpu" else ". Use --device cpu to run on the CPU."
                raise UsageError(f"a worker on {device} could not start: {death}{advice}") from death
            self._ready = True

    def call(self, method: str, *arguments: Any) -> Any:
        """Run a method of `Bench` there."""
        self.wait_until_ready()
        return self._exchange((method, arguments))

    def close(self) -> None:
        if self._resources:
            self._resources.close()
        self._resources, self._ready = None, False

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _exchange(self, message: object) -> Any:
        kills, logged = _oom_kills(), os.fstat(self._log.fileno()).st_size if self._ready else 0
        try:
            self._connection.send(message)
            self._await_answer()
            return self._connection.recv()
        except (EOFError, OSError):
            death = self._post_mortem(_oom_kills() > kills, logged)
        except Died as hang:
            death = hang
        self.close()
        raise death

    def _await_answer(self) -> None:
        last, since = self._beat(), monotonic()
        while not self._connection.poll(_POLL_S):
            if self._stop.is_set():
                raise Stopped
            if self._process.poll() is not None:  # a child of its own may still hold the socket
                raise EOFError
            if (beat := self._beat()) != last:
                last, since = beat, monotonic()
            place, limit = beat[1], self._settings.timeout_s
            limit = max(limit, _HARNESS_TIMEOUT_S) if place is None else limit
            if monotonic() - since > limit:
                raise Died("timeout", f"one call took more than {limit:g} s; --timeout sets the limit", place)
        if self._stop.is_set():
            raise Stopped

    def _beat(self) -> tuple[int, int | None]:
        counter, place = PULSE.unpack(os.pread(self._pulse.fileno(), PULSE.size, 0))
        return counter, None if place < 0 else place

    def _post_mortem(self, memory_ran_out: bool, logged: int) -> Died:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._kill()
        code, place = self._process.wait(), self._beat()[1]
        if code == -signal.SIGKILL and memory_ran_out:
            return Died("out_of_memory", "the system ran out of memory and ended the worker", place)
        names = {-number.value: number.name for number in signal.Signals}
        how = f"died of {names[code]}" if code in names else f"exited with code {code}"
        size = os.fstat(self._log.fileno()).st_size
        output = os.pread(self._log.fileno(), 2**14, max(logged, size - 2**14)).decode(errors="replace")
        return Died("crashed", ": ".join(filter(None, [f"the worker {how}", cause_in(output)])), place)


def _oom_kills() -> int:
    return host.figure("/proc/vmstat", "oom_kill") or 0
