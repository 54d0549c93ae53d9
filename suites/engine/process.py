"""A worker, seen from the command. It is replaced when it dies or hangs."""

import os
import select
import signal
import struct
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from threading import Event
from time import monotonic
from typing import Any

import psutil

from suites.devices import allocator, host
from suites.engine.launchers import Spawner
from suites.model.cases import Task
from suites.model.config import Settings
from suites.model.errors import Failed, UsageError, cause_in, with_advice
from suites.model.measurement import Measurement

# A counter, and the place in its task of the running implementation or -1. It lies in shared memory,
# since a message would wake the command in the middle of a sample.
HEARTBEAT = struct.Struct("qq")
_POLL_S = 0.25
_LAST_LINES = 30
_OWN_WORK_S = 900  # start-up, inputs and the reference are not what --timeout limits


class Stopped(Exception):
    """The command is giving up."""


def environment(settings: Settings) -> dict[str, str]:
    """For a launcher of workers with these settings."""
    workspace = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}  # stock's deterministic flag insists
    return workspace | allocator.environment(settings.allocator)


class WorkerProcess:
    """Calls the methods of a `Worker` by name. Whatever goes wrong there is raised as `Failed`."""

    def __init__(
        self, launcher: Spawner, settings: Settings, stop: Event | None = None, unable: str = ""
    ) -> None:
        self._launcher, self._settings, self._stop = launcher, settings, stop or Event()
        self._unable = unable or f"a worker on {settings.device} could not start"
        self._files = ExitStack()
        self._impls: tuple[str, ...] = ()
        self._pid: int | None = None
        self.ready = False

    def start(self) -> None:
        """Launch the process, without waiting for it."""
        if self.ready and not self._is_alive():  # it died while idle, which is no case's fault
            self.close()
        if self._pid:
            return
        self._log, self._heartbeat = (self._files.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        os.write(self._heartbeat.fileno(), HEARTBEAT.pack(0, -1))
        self._connection, theirs = Pipe()
        self._files.enter_context(self._connection)
        with theirs:
            self._pid = self._launcher.start([theirs.fileno(), self._heartbeat.fileno(), self._log.fileno()])
        self._oom_kills = host.figure("/proc/vmstat", "oom_kill")
        self._post(self._settings)

    def wait_until_ready(self, limit_s: float = _OWN_WORK_S) -> None:
        self.start()
        if not self.ready:
            try:
                self.receive(limit_s)
            except Failed as failure:
                self.close()
                cause = f"{self._unable}: {failure.reason}"
                raise UsageError(with_advice(cause, self._settings.device)) from failure
            self.ready = True

    def send(self, method: str, *arguments: Any) -> None:
        if arguments and isinstance(arguments[0], Task):  # which opens new work, that a new process could do
            self.wait_until_ready()
            self._impls = arguments[0].impls
        self._post((method, arguments))

    def receive(self, own_work_s: float = _OWN_WORK_S) -> Any:
        try:
            self._await_answer(own_work_s)
            answer = self._connection.recv()
        except (EOFError, OSError):
            answer = self._post_mortem()
        except Failed as hang:
            answer = hang
        if isinstance(answer, Failed):
            answer.output = answer.output or "\n".join(self._printed().splitlines()[-_LAST_LINES:])
            if answer.fatal:
                self.close()
            raise answer
        return answer

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def survive(self, method: str, task: Task, *more: Any) -> dict[str, Measurement]:
        """An implementation that takes the worker down is recorded so, and the others run without it."""
        found: dict[str, Measurement] = {}
        while remaining := tuple(name for name in task.impls if name not in found):
            try:
                found.update(self.call(method, Task(task.case, remaining), *more))
            except Failed as failure:
                for name in [failure.impl] if failure.impl else remaining:
                    found[name] = Measurement(failure.status, failure.reason)
        return found

    def close(self) -> None:
        if self._pid:
            self._launcher.end(self._pid)
        self._files.close()
        self._pid, self.ready = None, False

    def _post(self, message: object) -> None:
        self._logged = os.fstat(self._log.fileno()).st_size if self.ready else 0
        with suppress(OSError):  # a dead process shows in `receive`
            self._connection.send(message)

    def _is_alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self._pid).status() != psutil.STATUS_ZOMBIE
        return False

    def _await_answer(self, own_work_s: float) -> None:
        last, since = self._beat(), monotonic()
        while not select.select([self._connection], [], [], _POLL_S)[0] and not self._stop.is_set():
            if not self._is_alive():  # a child of its own may still hold the socket
                raise EOFError
            if (beat := self._beat()) != last:
                last, since = beat, monotonic()
            impl, limit = beat[1], self._settings.timeout_s
            limit = limit if impl else max(limit, own_work_s)
            if monotonic() - since > limit:
                reason = f"one call took more than {limit:g} s; --timeout sets the limit"
                raise Failed("timeout", reason, impl, fatal=True)
        if self._stop.is_set():
            raise Stopped

    def _beat(self) -> tuple[int, str | None]:
        counter, place = HEARTBEAT.unpack(os.pread(self._heartbeat.fileno(), HEARTBEAT.size, 0))
        return counter, self._impls[place] if 0 <= place < len(self._impls) else None

    def _post_mortem(self) -> Failed:
        assert self._pid is not None
        code, impl, self._pid = self._launcher.end(self._pid), self._beat()[1], None
        if code == -signal.SIGKILL and host.figure("/proc/vmstat", "oom_kill") != self._oom_kills:
            return Failed("out_of_memory", "the system ran out of memory and ended the worker", impl, True)
        names = {-number.value: number.name for number in signal.Signals}
        how = f"died of {names[code]}" if code in names else f"exited with code {code}"
        cause = cause_in(self._printed())
        return Failed("crashed", f"the worker {how}{cause and ': '}{cause}", impl, True)

    def _printed(self) -> str:
        """The end of what the worker has printed since the last request."""
        start = max(self._logged, os.fstat(self._log.fileno()).st_size - 2**14)
        return os.pread(self._log.fileno(), 2**14, start).decode(errors="replace")


def add_second_opinion(process: WorkerProcess, task: Task, found: dict[str, Measurement]) -> None:
    """Whether the right results have the same bits in `process`, which has not measured them."""
    if task.case.workload.edge:
        return
    right = Task(task.case, tuple(name for name in task.impls if found[name].measured))
    for name, again in process.survive("repeat", right).items():
        found[name].compare_with_another_process(again)
