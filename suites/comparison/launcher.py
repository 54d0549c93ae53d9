"""Start measuring processes cheaply, and talk to them.

Importing torch takes seconds, so processes are forked from a parent that has imported it, but never a
side's kernels. Whatever bias a parent has must not become one side's: so either both sides share the parent,
and it cancels within each pair, or every process gets a parent of its own.
"""

import os
import select
import signal
import socket
import subprocess
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from suites.comparison.errors import ComparisonError
from suites.devices import allocator as allocators

START_TIMEOUT_S = 300


class ProcessFailed(Exception):
    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.row = {"status": status, "reason": reason}


class Process:
    """One fresh process, whose `Session` methods are called by name."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid: int | None = None
        self._pid = self.receive(START_TIMEOUT_S)

    def send(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # a dead process shows in `receive`
            self._connection.send((method, arguments))

    def receive(self, timeout: float | None) -> Any:
        try:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise ProcessFailed("timeout", f"no answer in {timeout:g} s")
            status, value = self._connection.recv()
        except (EOFError, OSError):
            self._pid = None
            raise ProcessFailed("crashed", "the process died") from None
        if status != "ok":
            raise ProcessFailed(status, value)
        return value

    def call(self, method: str, *arguments: Any, timeout: float | None) -> Any:
        self.send(method, *arguments)
        return self.receive(timeout)

    def close(self) -> None:
        if self._pid:
            with suppress(OSError, EOFError):
                os.kill(self._pid, signal.SIGKILL)
                # The end of the stream means that its memory is free, on the GPU too.
                while self._connection.poll(10):
                    self._connection.recv_bytes()
        self._pid = None
        self._connection.close()


class Parent:
    """An interpreter that has imported torch and the harness in `folder`, and forks on request."""

    def __init__(self, python: str, folder: Path, allocator: str) -> None:
        self._python = python
        self._socket, theirs = socket.socketpair()
        environment = allocators.environment(allocator)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        environment["GOMP_SPINCOUNT"] = "10000"  # the waiting side must not spin into the other's turn
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [python, "-P", "-m", "suites.comparison.parent", str(theirs.fileno())],
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError as error:
                self._socket.close()
                raise ComparisonError(f"cannot run {python}: {error.strerror}") from error

    def fork(self) -> Process:
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            socket.send_fds(self._socket, [b"!"], [theirs.fileno()])
        try:
            return Process(Connection(ours.detach()))
        except ProcessFailed as error:
            raise ComparisonError(
                f"{self._python} cannot run the harness: it needs Python 3.11 or later, torch and "
                "embedlab's other dependencies"
            ) from error

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
