"""A model's file in a process of its own, as a plain script would run it.

On a CPU, a dense step's time is largely page faults. Holes that other models left in a shared heap spare it
those, which would understate a remedy's gain.
"""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from suites.catalog import plugins
from suites.diagnosis import turns
from suites.diagnosis.remedies import Remedy
from suites.diagnosis.subject import Script, Subject

MODULE = "embedlab_model"

_turn: turns.Turn  # of the one model that a child process holds
_busy: list[bool] = []


@dataclass(frozen=True)
class ModelFile:
    path: Path
    folder: Path  # where the command started, as the file may move


@contextmanager
def sides(file: ModelFile, code: str, busy: list[bool]) -> Iterator[list[turns.Turn]]:
    """The turns of two new processes: the step as written, and with `code` pasted after `build()`."""

    def turn(process: ProcessPoolExecutor) -> float:
        seconds, waited = process.submit(_take_turn).result()
        busy.append(waited)
        return seconds

    new_process = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    with new_process() as written, new_process() as remedied:
        threads = torch.get_num_threads()
        for started in (
            written.submit(_start, file, "", threads),
            remedied.submit(_start, file, code, threads),
        ):
            started.result()
        yield [partial(turn, written), partial(turn, remedied)]


def _start(file: ModelFile, code: str, threads: int) -> None:
    global _turn
    multiprocessing.set_start_method(None, force=True)  # a DataLoader's workers start as they usually do
    warnings.simplefilter("ignore")  # the first process has shown them
    os.chdir(file.folder)
    sys.argv = [str(file.path)]
    torch.set_num_threads(threads)
    module = plugins.run_file(file.path, MODULE)
    subject = Subject(Script(module.build, module.step), Remedy("pasted", lines=(code,)))
    subject.device.open()
    _turn = turns.turn_of(subject.train(), _busy)


def _take_turn() -> tuple[float, bool]:
    return _turn(), _busy.pop()
