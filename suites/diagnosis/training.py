"""The training by which runs are compared: some steps, a restart from a checkpoint, and as many more."""

import gc
import tempfile
from dataclasses import dataclass
from typing import NamedTuple

import torch

from suites.diagnosis import fingerprint
from suites.diagnosis.fingerprint import Fingerprint
from suites.diagnosis.remedies import Remedy
from suites.diagnosis.subject import Script, Subject
from suites.model.errors import UsageError

_UPDATES = 2  # on each side of the restart. With one, an optimizer's state would play no part
UPDATES_IN_ALL = 2 * _UPDATES
_MOST_STEPS = 32  # GradScaler takes 16 skipped steps to bring its scale down to 1


@dataclass(frozen=True)
class Plan:
    steps: int  # on each side of the restart
    restarts: bool = True

    @property
    def total(self) -> int:
        return 2 * self.steps


class Trained(NamedTuple):
    subject: Subject
    fingerprint: list[Fingerprint]


def steps_to_learn(subject: Subject) -> int:
    """Not every step updates: GradScaler skips some, and a warm-up may start at a learning rate of 0."""
    updates, last = 0, fingerprint.digest(subject.parameters())
    for steps in range(1, _MOST_STEPS + 1):
        before, last = last, fingerprint.digest(subject.train(1).parameters())
        updates += before != last
        if updates == _UPDATES:
            return steps
    if not updates:
        raise UsageError(
            f"step(model, optimizer) changed no parameter in {_MOST_STEPS} calls; it must update them"
        )
    return _MOST_STEPS


def train(script: Script, remedy: Remedy, plan: Plan) -> Trained:
    subject = Subject(script, remedy)
    with fingerprint.recorded(subject) as first:
        subject.train(plan.steps)
    if plan.restarts:
        with tempfile.TemporaryFile() as checkpoint:
            torch.save([part.state_dict() for part in subject.stateful()], checkpoint)
            del subject
            gc.collect()  # the device need not hold both
            subject = Subject(script, remedy)
            checkpoint.seek(0)
            saved = torch.load(checkpoint, map_location="cpu", weights_only=False)
        for part, state in zip(subject.stateful(), saved, strict=True):
            part.load_state_dict(state)
    with fingerprint.recorded(subject) as second:
        subject.train(plan.steps)
    return Trained(subject, [first, second])
