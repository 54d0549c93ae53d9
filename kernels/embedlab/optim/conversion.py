"""Switches one of stock's optimizers to ours, in place."""

from typing import TypeVar

import torch

from embedlab.optim.rules import SGD, Adagrad, Adam, AdamW, SparseAdam
from embedlab.optim.state import CheckedState

Optimizer = TypeVar("Optimizer", bound=torch.optim.Optimizer)

_REPLACEMENTS: dict[type, type] = {
    torch.optim.SGD: SGD,
    torch.optim.Adagrad: Adagrad,
    torch.optim.Adam: Adam,
    torch.optim.AdamW: AdamW,
    torch.optim.SparseAdam: SparseAdam,
}


def convert(optimizer: Optimizer) -> Optimizer:
    """Switch stock's SGD, Adagrad, Adam, AdamW or SparseAdam to ours. Its state and hooks stay."""
    if isinstance(optimizer, CheckedState):
        return optimizer
    if type(optimizer) not in _REPLACEMENTS:
        raise TypeError(
            "convert takes torch.optim's SGD, Adagrad, Adam, AdamW or SparseAdam, "
            f"not {type(optimizer).__name__}"
        )
    wrapper = vars(optimizer).get("step")
    if wrapper and not hasattr(wrapper, "_wrapped_by_lr_sched"):
        raise TypeError(
            "this optimizer's step was replaced, and would go on calling stock's: convert it first"
        )
    optimizer.__class__ = _REPLACEMENTS[type(optimizer)]
    optimizer._patch_step_function()
    optimizer._adopt_state()  # type: ignore[attr-defined]
    if wrapper:  # a scheduler's, which is bound to stock's step. A new scheduler binds one to ours
        del optimizer.step
        groups, optimizer.param_groups = optimizer.param_groups, []
        torch.optim.lr_scheduler.LambdaLR(optimizer, [])
        optimizer.param_groups = groups
    return optimizer
