"""Two ways to start a worker, behind one interface."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from suites.model.errors import UsageError

_BOOT = "import sys; sys.path[:0] = {!r}; from suites.engine.supervisor import main; main({}, {}, {!r})"


class Spawner:
    """Every worker starts from nothing, in a new interpreter that looks for modules in `path` first."""

    preload = False
    imports: Sequence[str] = ()  # what to preload besides the worker

    def __init__(
        self, environment: dict[str, str], python: str = sys.executable, path: Sequence[str] = sys.path
    ) -> None:
        self._environment, self._python, self._path = environment, python, list(map(str, path))
        self._supervisors: dict[int, _Supervisor] = {}  # by worker

    def start(self, descriptors: Sequence[int]) -> int:
        """Returns the worker's process id."""
        supervisor = self._supervisor()
        if (worker := supervisor.ask(b"start", descriptors)) is None:
            supervisor.close()
            raise UsageError(f"{self._python} cannot start a worker: it must be Python 3.11 or later")
        self._supervisors[worker] = supervisor
        return worker

    def end(self, worker: int) -> int:
        """Kill the worker and all that it started, and return its exit code."""
        supervisor = self._supervisors.pop(worker)
        if (code := supervisor.ask(b"%d" % worker)) is None:  # the supervisor was killed first
            with suppress(ProcessLookupError):
                os.killpg(worker, signal.SIGKILL)
        if not self.preload:
            supervisor.close()
        return -signal.SIGKILL if code is None else code

    def close(self) -> None:
        for worker in list(self._supervisors):
            self.end(worker)

    def _supervisor(self) -> "_Supervisor":
        return _Supervisor(self._python, self._path, self._environment, self.preload, self.imports)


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


class _Supervisor:
    def __init__(
        self, python: str, path: list[str], environment: dict[str, str], preload: bool, imports: Sequence[str]
    ) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self.process = subprocess.Popen(
                    [python, "-P", "-c", _BOOT.format(path, theirs.fileno(), preload, imports)],
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,  # Ctrl-C is for the command to handle
                )
            except OSError as error:
                self._socket.close()
                raise UsageError(f"cannot run {python}: {error.strerror}") from error

    def ask(self, request: bytes, descriptors: Sequence[int] = ()) -> int | None:
        with suppress(OSError, ValueError):
            socket.send_fds(self._socket, [request], descriptors)
            return int(self._socket.recv(32))
        return None

    def close(self) -> None:
        self._socket.close()
        self.process.wait()
