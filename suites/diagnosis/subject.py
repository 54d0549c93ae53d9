"""A user's model, built from a fixed seed and ready to take steps."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import embedlab
from suites import devices
from suites.diagnosis.remedies import AS_WRITTEN, Remedy
from suites.model.errors import UsageError

Build = Callable[[], tuple[nn.Module, Any]]
StepFunction = Callable[[Any, Any], object]

_WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Script:
    build: Build
    step: StepFunction


class Subject:
    """The `Work` that a device times: one step of the model under one remedy."""

    wall_clock = True

    def __init__(self, script: Script, remedy: Remedy = AS_WRITTEN) -> None:
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        built = script.build()
        if not (isinstance(built, tuple | list) and len(built) == 2 and isinstance(built[0], nn.Module)):
            found = ", ".join(
                type(part).__name__ for part in (built if isinstance(built, tuple) else [built])
            )
            raise UsageError(f"build() must return a torch.nn.Module and its optimizer, not {found}")
        self.model, self.optimizer = built
        if not (parameters := self.parameters()):
            raise UsageError("the model that build() returns has no parameters to train")
        remedy.apply(self.model, self.optimizer)
        self.context: Callable[[], AbstractContextManager[Any]] = remedy.context
        self.run: Callable[[], Any] = lambda: script.step(*built)
        self.reset: Callable[[], object] = lambda: None
        self.device = devices.get(next((str(p.device) for p in parameters if p.is_cuda), "cpu"))

    def parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def snapshot(self) -> list[Tensor]:
        return [parameter.detach().to("cpu", copy=True) for parameter in self.parameters()]

    def stateful(self) -> list[Any]:
        """What a checkpoint holds. `build` may return a tuple or dict of optimizers, schedulers and so on."""
        parts = [self.model, *tree_leaves(self.optimizer)]
        return [part for part in parts if hasattr(part, "state_dict") and hasattr(part, "load_state_dict")]

    def train(self, steps: int = _WARM_UP_STEPS) -> "Subject":
        with self.context():
            for _ in range(steps):
                self.run()
        return self


@contextmanager
def left_as_found() -> Iterator[None]:
    """Undoes the seeding, and whatever the user's own code switches on."""
    python, numpy, depth = random.getstate(), np.random.get_state(), embedlab.takeover.depth()
    flag = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch._C._set_deterministic_algorithms(flag[0], warn_only=flag[1])
        while embedlab.takeover.depth() > depth:
            embedlab.disable()
