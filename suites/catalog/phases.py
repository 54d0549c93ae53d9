"""What is timed of a call. A suite offers the four phases here, or its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from suites.catalog.problem import Call, Inputs, Results
from suites.model.errors import Unsupported

Timed = Callable[[], Any]
Grad = Callable[..., Results]  # `autograd.grad`, which also coalesces where the case asks for that

_KEEP_ELEMENTS = 2**20


@dataclass(frozen=True)
class Phase:
    prepare: Callable[[Call, Inputs, Grad], Timed]  # does all that stays off the clock, and returns the rest
    differentiates: bool = True  # whether the inputs' `wrt` require gradients


def _step(call: Call, inputs: Inputs, grad: Grad) -> Timed:
    return lambda: grad(call.forward(), call.wrt, inputs.upstream)


def _backward(call: Call, inputs: Inputs, grad: Grad) -> Timed:
    """On an existing graph."""
    output = _differentiable(call.forward(), "output")
    return partial(grad, output, call.wrt, inputs.upstream, retain_graph=True)


def _double_backward(call: Call, inputs: Inputs, grad: Grad) -> Timed:
    """The gradient of the gradients, weighted by `cotangents`, with respect to `upstream`."""
    assert inputs.upstream is not None, "a double backward needs an upstream gradient"
    output, upstream = _differentiable(call.forward(), "output"), inputs.upstream.detach().requires_grad_()
    first = torch.autograd.grad(output, call.wrt or (), upstream, create_graph=True)
    first = tuple(_differentiable(gradient, "gradient") for gradient in first)
    return partial(grad, first, upstream, inputs.cotangents, retain_graph=True)


def _differentiable(tensor: Tensor, what: str) -> Tensor:
    if not tensor.requires_grad:
        raise Unsupported(f"its {what} has no derivative")
    owned = tensor.grad_fn is not None and not tensor.is_sparse and not tensor._is_view()
    if owned and tensor.numel() > _KEEP_ELEMENTS:
        # Only its graph is needed. The values would cost a table per batch and implementation.
        tensor.data = tensor.new_empty(()).expand(tensor.shape)
    return tensor


STANDARD = {
    "forward": Phase(lambda call, *_: call.forward, differentiates=False),
    "backward": Phase(_backward),
    "double_backward": Phase(_double_backward),
    "step": Phase(_step),
}
