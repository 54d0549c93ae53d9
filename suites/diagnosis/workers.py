"""Where a diagnosis's jobs run: each in a new worker of the engine, which may crash, hang or be killed."""

import gc
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple

import torch

from suites.diagnosis import files, worker
from suites.diagnosis.script import Script
from suites.diagnosis.subject import Program, left_as_found
from suites.diagnosis.worker import Job, Start, T
from suites.engine.launchers import CallerServer, ForkServer, Spawner
from suites.engine.process import WorkerProcess
from suites.model.config import Settings
from suites.model.errors import Failed

_COMPILER = "torch._dynamo"  # making an optimizer imports it, which takes seconds


class _Kind(NamedTuple):
    twin: bool
    plain: bool


_KINDS = [_Kind(*kind) for kind in product((False, True), repeat=2)]


class Workers:
    """One worker lives at a time, so a GPU holds one model, and a paused DataLoader never gets ahead.

    Twin runs come from two interpreters where they can. Forks of one would share its order of sets.
    Without `launchers`, the jobs run in this process.
    """

    def __init__(self, launchers: Mapping[_Kind, Spawner], timeout_s: float) -> None:
        self._launchers, self.timeout_s = launchers, timeout_s
        for launcher in launchers.values():
            launcher.module = worker.__name__

    @classmethod
    def of_python(cls, python: str | None, threads: int | None, timeout_s: float) -> "Workers":
        """`python` is another interpreter than this one."""
        environment = dict(os.environ) | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        path = [] if python else sys.path
        servers = {kind: ForkServer(environment, python or sys.executable, path) for kind in _KINDS}
        for kind, server in servers.items():
            server.imports = [] if kind.plain else [_COMPILER]
        return cls(servers, timeout_s)

    @classmethod
    def of_caller(cls, program: Program, timeout_s: float) -> "Workers":
        """Forks of this process, if they can train."""
        if not torch.cuda.is_available():  # even asking starts the driver, which a fork cannot use
            import_module(_COMPILER)
            forks = cls(dict.fromkeys(_KINDS, CallerServer({})), timeout_s)
            with suppress(Failed):
                forks.run(Job(program, _take_a_backward))
                return forks
            forks.close()
        return cls({}, timeout_s)

    @property
    def isolated(self) -> bool:
        return bool(self._launchers)

    def run(self, job: Job[T], twin: bool = False, plain: bool = False, limit_s: float | None = None) -> T:
        """Raises `Failed` if the training does, and `UsageError` if it cannot be diagnosed.

        A `plain` worker is slower to start, but imports in a script's own order. That shapes its heap, and
        can halve a dense step's page faults.
        """
        if self.isolated:
            answer = _in_worker(job, self._launchers[_Kind(twin, plain)], limit_s or self.timeout_s)
        else:
            answer = _here(job)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        for launcher in set(self._launchers.values()):
            launcher.close()


def _in_worker(job: Job[Any], launcher: Spawner, limit_s: float) -> Any:
    settings = Settings("cpu", threads=0, allocator="", preset="", timeout_s=limit_s)
    process = WorkerProcess(launcher, settings, unable="a worker could not start")
    try:
        process.wait_until_ready()
        process.send("perform", job)
        return process.receive(limit_s)
    except Failed as failed:
        if failed.status == "timeout":
            failed.reason = f"it finished no optimizer step in {limit_s:g} s; --timeout sets the limit"
        raise
    finally:
        process.close()
        if isinstance(job.program, Script) and job.program.scratch:
            files.remove_created(job.program.scratch)


def _take_a_backward(_: Start) -> None:
    """A fork cannot, once its parent's autograd has started threads. Compiling can start them."""
    torch.ones((), requires_grad=True).backward()


def _here(job: Job[Any]) -> Any:
    try:
        with left_as_found():
            return job.perform()
    finally:
        gc.collect()  # the device need not hold two models
