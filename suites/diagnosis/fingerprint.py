"""The bits of all that training computes. A gradient may differ by too little to move its parameter yet."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_leaves

from suites.diagnosis.subject import Subject
from suites.engine import bits

Fingerprint = dict[str, list[str]]  # the digests of each thing, in the order that they were taken

_HASHABLE = (torch.strided, torch.sparse_coo)


def digest(values: Any) -> str:
    """Of the tensors and numbers in any nest of lists and dicts."""
    leaves = tree_leaves(values)
    tensors = [v for v in leaves if isinstance(v, Tensor) and not (v.is_meta or v.is_nested or v.is_mkldnn)]
    numbers = [v for v in leaves if isinstance(v, int | float)]
    return bits.digest((t if t.layout in _HASHABLE else t.values() for t in tensors), repr(numbers))


@contextmanager
def recorded(subject: Subject) -> Iterator[Fingerprint]:
    """Each gradient as a backward leaves it and as an optimizer gets it, and the state at the end."""
    found: Fingerprint = defaultdict(list)
    optimizers: dict[torch.optim.Optimizer, None] = {}  # also those that build() does not return

    def after_backward(number: int, parameter: Tensor) -> None:
        found[f"gradient {number}"].append(digest(parameter.grad))

    @torch.compiler.disable
    def before_update(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        optimizers[optimizer] = None
        found["updates"].append(digest([p.grad for group in optimizer.param_groups for p in group["params"]]))

    with ExitStack() as hooks:
        hooks.enter_context(register_optimizer_step_pre_hook(before_update))
        for number, parameter in enumerate(subject.parameters()):
            # Unlike a hook on the gradient itself, this one leaves accumulate=True on.
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(partial(after_backward, number)))
        yield found
    found["model"].append(digest([*subject.model.parameters(), *subject.model.buffers()]))
    holders = dict.fromkeys([*subject.stateful()[1:], *optimizers])
    found["state"].append(digest([holder.state_dict() for holder in holders]))
