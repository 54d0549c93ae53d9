"""What a diagnosis's worker does: one job on one training, and then it is killed."""

import faulthandler
import mmap
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar
from unittest.mock import patch

import torch

from suites.diagnosis.remedies import AS_WRITTEN, Remedy
from suites.diagnosis.subject import Program, Subject, seed_generators
from suites.engine.examine import failure
from suites.engine.process import HEARTBEAT
from suites.model.errors import Failed, UsageError

T = TypeVar("T")
Start = Callable[[], Subject]

_OURS = (f"{Path(__file__).parents[1]}/", "<frozen ")


@dataclass(frozen=True)
class Job(Generic[T]):
    program: Program
    work: Callable[[Start], T]
    remedy: Remedy = AS_WRITTEN
    seed: int = 0
    threads: int | None = None  # in place of the program's own number
    eager: bool = False  # so that modes and hooks see each op of a compiled model

    def perform(self, beat: Callable[[], object] = lambda: None) -> T | Failed | UsageError:
        def start() -> Subject:
            seed_generators(self.seed)
            subject = self.program.start(self.remedy)
            subject.beat = beat
            if self.threads:
                torch.set_num_threads(self.threads)
            return subject

        try:
            with (
                warnings.catch_warnings(),
                torch.compiler.set_stance("force_eager") if self.eager else nullcontext(),
            ):
                warnings.filterwarnings("ignore", "Sparse invariant checks")  # stock's optimizers say so
                return self.work(start)
        except (Failed, UsageError) as error:
            return error
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                raise
            failed = Failed(*failure(error))
            failed.output = _users_traceback(error)
            return failed


def _users_traceback(error: BaseException) -> str:
    """From the user's outermost frame on, as Python itself would print it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    if not frames and not isinstance(error, SyntaxError):  # the fault is ours
        frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def preload() -> None:
    import_module("suites.diagnosis.session")  # and so every kind of work
    # It removes a DataLoader's semaphores in the end. Started by a worker, it would be killed with it.
    with patch.dict(os.environ, PYTHONWARNINGS="ignore"):
        resource_tracker.ensure_running()


def serve(connection: Connection, heartbeat: int) -> None:
    shared, beats = mmap.mmap(heartbeat, HEARTBEAT.size), count(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or the script could not end its own children
    # A notebook's streams lead elsewhere. Each line must reach the log before a crash does.
    sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, errors="replace", closefd=False) for number in (1, 2))
    faulthandler.enable()
    torch.init_num_threads()  # or autograd's threads race to rebuild the pool that a fork has spoiled
    connection.recv()
    connection.send(None)
    _, (job,) = connection.recv()
    answer = job.perform(lambda: HEARTBEAT.pack_into(shared, 0, next(beats), -1))
    sys.stderr.flush()
    connection.send(answer)
    connection.recv()  # it stays until it is killed, along with its children
