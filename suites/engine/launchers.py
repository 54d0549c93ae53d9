"""Three ways to start a worker, behind one interface."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from suites.engine import supervisor
from suites.model.errors import UsageError

_BOOT = "import sys; sys.path[:0] = {!r}; from suites.engine.supervisor import main; main({}, {!r}, {}, {!r})"


class Spawner:
    """Every worker starts from nothing, in a new interpreter that looks for modules in `path` first."""

    module = "suites.engine.worker"  # whose `serve` a worker runs
    preload = False
    imports: Sequence[str] = ()  # what to preload besides the worker

    def __init__(
        self, environment: dict[str, str], python: str = sys.executable, path: Sequence[str] = sys.path
    ) -> None:
        self._environment, self._python, self._path = environment, python, list(map(str, path))
        self._supervisors: dict[int, _Supervisor] = {}  # by worker

    def start(self, descriptors: Sequence[int]) -> int:
        """Returns the worker's process id."""
        parent = self._supervisor()
        if (worker := parent.ask(b"start", descriptors)) is None:
            parent.close()
            raise UsageError(f"{self._python} cannot start a worker: it must be Python 3.11 or later")
        self._supervisors[worker] = parent
        return worker

    def end(self, worker: int) -> int:
        """Kill the worker and all that it started, and return its exit code."""
        parent = self._supervisors.pop(worker)
        if (code := parent.ask(b"%d" % worker)) is None:  # the supervisor was killed first
            with suppress(ProcessLookupError):
                os.killpg(worker, signal.SIGKILL)
        if not self.preload:
            parent.close()
        return -signal.SIGKILL if code is None else code

    def close(self) -> None:
        for worker in list(self._supervisors):
            self.end(worker)

    def _supervisor(self) -> "_Supervisor":
        return _Supervisor(self._launch)

    def _launch(self, ours: socket.socket, theirs: socket.socket) -> "_Child":
        boot = _BOOT.format(self._path, theirs.fileno(), self.module, self.preload, self.imports)
        try:
            return subprocess.Popen(
                [self._python, "-P", "-c", boot],
                env=self._environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the command to handle
            )
        except OSError as error:
            ours.close()
            raise UsageError(f"cannot run {self._python}: {error.strerror}") from error


class ForkServer(Spawner):
    """Workers fork from one parent that has imported torch, but no kernels. That saves seconds each."""

    preload = True
    _shared: "_Supervisor | None" = None

    def close(self) -> None:
        super().close()
        if self._shared:
            self._shared.close()

    def _supervisor(self) -> "_Supervisor":
        if not self._shared or self._shared.process.poll() is not None:
            self._shared = super()._supervisor()
        return self._shared


class ProfilerServer(ForkServer):
    """For workers that each open one profiler session. The first of a process imports Inductor."""

    imports = ("suites.engine.profiler", "torch._inductor.config")


class CallerServer(ForkServer):
    """Workers fork from a copy of this process, so they have its objects too. CUDA does not survive that."""

    def _launch(self, ours: socket.socket, theirs: socket.socket) -> "_Child":
        if pid := os.fork():
            return _Forked(pid)
        try:
            ours.close()
            os.setsid()
            supervisor.main(theirs.detach(), self.module, False, ())
        finally:
            os._exit(1)


class _Forked:
    """As much of `Popen` as a supervisor needs."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)

    def poll(self) -> int | None:
        return self.wait() if self._process.status() == psutil.STATUS_ZOMBIE else None

    def wait(self) -> int:
        return self._process.wait() or 0


_Child = subprocess.Popen[bytes] | _Forked


class _Supervisor:
    def __init__(self, launch: Callable[[socket.socket, socket.socket], _Child]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = launch(self._socket, theirs)

    def ask(self, request: bytes, descriptors: Sequence[int] = ()) -> int | None:
        with suppress(OSError, ValueError):
            socket.send_fds(self._socket, [request], descriptors)
            return int(self._socket.recv(32))
        return None

    def close(self) -> None:
        self._socket.close()
        self.process.wait()
