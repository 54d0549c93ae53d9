"""The bits of all that each step computes. A gradient may differ by too little to move its parameter yet."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from suites.diagnosis.subject import Subject
from suites.engine import bits
from suites.results.step_digests import PARAMETER, Digests

_HASHABLE = (torch.strided, torch.sparse_coo)
_LENGTH = 16  # hexadecimal digits, so two that differ are taken as equal once in 2**64


def digest(values: Any, before: str = "") -> str:
    """Of the tensors and numbers in any nest of lists and dicts."""
    leaves = tree_leaves(values)
    tensors = [v for v in leaves if isinstance(v, Tensor) and not (v.is_meta or v.is_nested or v.is_mkldnn)]
    numbers = [v for v in leaves if isinstance(v, int | float)]
    dense = (t if t.layout in _HASHABLE else t.values() for t in tensors if not nn.parameter.is_lazy(t))
    return bits.digest(dense, before + repr(numbers))[:_LENGTH]


def uncompiled(name: str) -> str:
    """Without the part that torch.compile adds."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


class Recorder:
    """Takes steps, and keeps the digests of each. The first entry is of what training starts from."""

    def __init__(self, subject: Subject, at_start: Callable[[], object]) -> None:
        self.digests: Digests = []
        self._subject, self._at_start = subject, at_start
        self._names: dict[Tensor, str] = {
            parameter: uncompiled(name) for name, parameter in subject.model.named_parameters()
        }
        self._gradients: dict[str, str] = {}  # in the order of the backward
        self._optimizers: dict[Optimizer, None] = {}  # also those that build() does not return

    def step(self) -> None:
        self._subject.train(1)
        holders = dict.fromkeys([*self._subject.stateful()[1:], *self._optimizers])
        state = {"the optimizer's state": digest([holder.state_dict() for holder in holders])}
        self.digests.append(self._gradients | self._of_model() | state)
        self._gradients = {}

    def _of_model(self) -> dict[str, str]:
        model = self._subject.model
        # A frozen parameter is hashed only at the start.
        parameters = self._subject.parameters().items() if self.digests else model.named_parameters()
        found = {f"{PARAMETER} {uncompiled(name)}": digest(value) for name, value in parameters}
        return found | {f"buffer {uncompiled(name)}": digest(value) for name, value in model.named_buffers()}

    def note_start(self, *_: Any) -> None:
        if not self.digests:
            self.digests.append(self._of_model())
            self._at_start()

    def note_gradient(self, parameter: Tensor) -> None:
        if parameter.grad is not None:
            name = f"the gradient of {self._names.get(parameter, 'a tensor outside the model')}"
            self._gradients[name] = digest(parameter.grad, self._gradients.get(name, ""))

    def note_update(self, optimizer: Optimizer, *_: Any) -> None:
        """After the update, because a closure computes its gradients within it."""
        self._optimizers[optimizer] = None
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self.note_gradient(parameter)


@contextmanager
def recording(subject: Subject, at_start: Callable[[], object] = lambda: None) -> Iterator[Recorder]:
    """`at_start` is called once the parameters have the values that training starts from."""
    recorder, eagerly = Recorder(subject, at_start), torch.compiler.disable
    if subject.loaded:
        recorder.note_start()
    with ExitStack() as hooks:
        hooks.enter_context(register_optimizer_step_pre_hook(eagerly(recorder.note_start)))
        hooks.enter_context(register_optimizer_step_post_hook(eagerly(recorder.note_update)))
        for parameter in subject.parameters().values():
            # Unlike a hook on the gradient itself, this one leaves accumulate=True on.
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(recorder.note_gradient))
        yield recorder
