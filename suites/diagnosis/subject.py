"""A user's training, ready to take steps on request. Here it comes from two functions or their file."""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import embedlab
from suites import devices
from suites.catalog import plugins
from suites.diagnosis.remedies import Remedy
from suites.model.errors import UsageError

Build = Callable[[], tuple[nn.Module, Any]]
StepFunction = Callable[[Any, Any], object]

_MODULE = "embedlab_model"
_lent: dict[int, tuple[Build, StepFunction]] = {}  # a forked worker finds them here, and needs no pickle


class Subject(ABC):
    """One training under one remedy."""

    model: nn.Module
    optimizer: Any
    taken = 0  # steps
    loaded = True  # whether the parameters already have the values that training starts from
    where: str | None = None  # a sentence on where the remedy's lines ran, unless that is after build()
    beat: Callable[[], object] = staticmethod(lambda: None)  # tells the command that this is no hang

    def __init__(self, remedy: Remedy) -> None:
        self.context = remedy.context

    @abstractmethod
    def _step(self) -> None: ...

    def run(self) -> None:
        """One step. The caller holds `context`."""
        self._step()
        self.taken += 1
        self.beat()

    def train(self, steps: int) -> None:
        with self.context():
            for _ in range(steps):
                self.run()

    @property
    def device(self) -> devices.Device:
        return devices.get(next((str(p.device) for p in self.parameters().values() if p.is_cuda), "cpu"))

    def parameters(self) -> dict[str, Tensor]:
        named = self.model.named_parameters()
        return {name: p for name, p in named if p.requires_grad and not nn.parameter.is_lazy(p)}

    def stateful(self) -> list[Any]:
        """What a checkpoint holds. `build` may return a tuple or dict of optimizers, schedulers and so on."""
        parts = [self.model, *tree_leaves(self.optimizer)]
        return [part for part in parts if hasattr(part, "state_dict") and hasattr(part, "load_state_dict")]


class Program(Protocol):
    """What is diagnosed. It travels to the workers."""

    is_script: ClassVar[bool]  # then it starts only once in a process, and has only so many steps

    def start(self, remedy: Remedy) -> Subject: ...


@dataclass(frozen=True)
class Functions:
    key: int
    is_script: ClassVar[bool] = False

    @classmethod
    @contextmanager
    def lend(cls, build: Build, step: StepFunction) -> Iterator["Functions"]:
        pair = build, step
        _lent[id(pair)] = pair
        try:
            yield cls(id(pair))
        finally:
            del _lent[id(pair)]

    def start(self, remedy: Remedy) -> Subject:
        return _Built(*_lent[self.key], remedy)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    is_script: ClassVar[bool] = False

    def start(self, remedy: Remedy) -> Subject:
        sys.argv = [str(self.path)]  # the file may parse its own
        module = sys.modules.get(_MODULE) or plugins.run_file(self.path, _MODULE)
        if missing := [name for name in ("build", "step") if not callable(getattr(module, name, None))]:
            raise UsageError(
                f"--model {self.path} must define build() and step(model, optimizer); it has no {missing[0]}"
            )
        return _Built(module.build, module.step, remedy)


class _Built(Subject):
    def __init__(self, build: Build, step: StepFunction, remedy: Remedy) -> None:
        super().__init__(remedy)
        built = build()
        if not (isinstance(built, tuple | list) and len(built) == 2 and isinstance(built[0], nn.Module)):
            found = ", ".join(
                type(part).__name__ for part in (built if isinstance(built, tuple) else [built])
            )
            raise UsageError(f"build() must return a torch.nn.Module and its optimizer, not {found}")
        self.model, self.optimizer = built
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise UsageError("the model that build() returns has no parameters to train")
        remedy.apply(self.model, self.optimizer)
        self._function = step

    def _step(self) -> None:
        self._function(self.model, self.optimizer)


def seed_generators(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def left_as_found() -> Iterator[None]:
    """Undoes the seeding, and whatever the user's own code switches on."""
    python, numpy, depth = random.getstate(), np.random.get_state(), embedlab.takeover.depth()
    flag = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    threads = torch.get_num_threads()
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with (
            torch.random.fork_rng(range(gpus)),
            torch.cuda.device(torch.cuda.current_device() if gpus else -1),
        ):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_num_threads(threads)
        torch._C._set_deterministic_algorithms(flag[0], warn_only=flag[1])
        while embedlab.takeover.depth() > depth:
            embedlab.disable()
