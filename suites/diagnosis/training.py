"""The trainings by which runs are compared. They run in a worker."""

import gc
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch

from suites.diagnosis import fingerprint
from suites.diagnosis.remedies import TABLES
from suites.diagnosis.subject import Subject
from suites.diagnosis.worker import Start
from suites.model.errors import UsageError
from suites.results.step_digests import PARAMETER, Digests

_UPDATES = 2  # on each side of the restart. With one, an optimizer's state would play no part
UPDATES_IN_ALL = 2 * _UPDATES


@dataclass(frozen=True)
class Recorded:
    digests: Digests
    threads: int
    compiled: bool


@dataclass(frozen=True)
class Plan:
    """When a run's parameters are checked. Before that, it restarts from a checkpoint if it can."""

    checked_after: int
    restarts_after: int | None


def record(steps: int, initial: Path | None, start: Start) -> Recorded:
    """Plain training. What it starts from is saved as `initial`."""
    subject = start()
    with fingerprint.recording(subject, lambda: _save(subject, initial) if initial else None) as recorder:
        for _ in range(steps - 1):
            recorder.step()
        compiled = _runs_compiled_code(recorder.step)
    return Recorded(recorder.digests, torch.get_num_threads(), compiled)


def plan_for(digests: Digests, restarts: bool) -> Plan:
    """Not every step updates: GradScaler skips some, and a warm-up may start at a learning rate of 0."""
    updates = [
        step
        for step, (before, after) in enumerate(pairwise(digests), 1)
        if any(name.startswith(PARAMETER) and before.get(name) != value for name, value in after.items())
    ]
    steps = len(digests) - 1
    if not updates:
        raise UsageError(f"the training changed no parameter in {steps} steps; it must update them")
    half = updates[_UPDATES - 1] if len(updates) >= _UPDATES else steps
    return Plan(2 * half, half) if restarts else Plan(min(2 * half, steps), None)


def train(plan: Plan, steps: int, final: Path | None, start: Start) -> Digests:
    """Saves the parameters to check as `final`. It goes on until it has taken `steps` without a restart."""
    subject, digests = start(), Digests()
    if plan.restarts_after:
        with fingerprint.recording(subject) as recorder:
            for _ in range(plan.restarts_after):
                recorder.step()
        digests += recorder.digests
        with tempfile.TemporaryFile() as checkpoint:
            torch.save([part.state_dict() for part in subject.stateful()], checkpoint)
            del subject, recorder
            gc.collect()  # the device need not hold both
            subject = start()
            checkpoint.seek(0)
            saved = torch.load(checkpoint, map_location="cpu", weights_only=False)
        for part, state in zip(subject.stateful(), saved, strict=True):
            part.load_state_dict(state)
    left = plan.checked_after - (plan.restarts_after or 0)
    with fingerprint.recording(subject) as recorder:
        for step in range(1, max(left, steps) + 1):
            recorder.step()
            if step == left and final:
                _save(subject, final)
    return digests + recorder.digests


def _save(subject: Subject, path: Path) -> None:
    tables = {module.weight for module in subject.model.modules() if isinstance(module, TABLES)}
    parameters = subject.parameters()
    values = {name: parameter.detach().cpu() for name, parameter in parameters.items()}
    with path.open("wb") as file:  # in a script's process, torch.save skips a path
        torch.save((values, [name for name, value in parameters.items() if value in tables]), file)


def _runs_compiled_code(step: Callable[[], object]) -> bool:
    """Takes the step."""
    if "torch._dynamo" not in sys.modules or not torch._dynamo.convert_frame.output_codes.seen:
        step()
        return False
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports every start and stop
    with torch.autograd.profiler.profile() as profile:
        step()
    return any(event.key.startswith("Torch-Compiled Region") for event in profile.key_averages())
