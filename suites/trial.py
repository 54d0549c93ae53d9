"""One implementation on one case, prepared so that a call does nothing but the timed work."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from suites.cases import BATCHES, Case
from suites.problem import Call, Inputs, Results
from suites.registry import IMPLEMENTATIONS, SUITES, Implementation, Unsupported

_KEEP_ELEMENTS = 2**20


def make_batches(case: Case, device: torch.device | str, count: int = BATCHES) -> list[Inputs]:
    """The inputs that all of a case's implementations share."""
    batches = list(islice(SUITES[case.suite].inputs(case, torch.device(device)), count))
    if batches[0].reset:  # it restores only what the first batch changes
        del batches[1:]
    for inputs in batches:
        for tensor in inputs.wrt:
            tensor.requires_grad_(case.phase != "forward")
    return batches


def prepare(case: Case, impl: str, device: torch.device | str) -> "Trial":
    return Trial(IMPLEMENTATIONS[case.suite][impl], make_batches(case, device), torch.device(device))


class Trial:
    """Time it as: `with trial.context(): trial.reset(); start; trial.run(); trial.synchronize(); stop`.

    Where `trial.mutates`, every `run` needs its own `reset`. Otherwise `reset` does nothing.
    """

    def __init__(self, impl: Implementation, batches: Sequence[Inputs], device: torch.device) -> None:
        self.impl = impl
        self.inputs = batches[0]
        self.case = self.inputs.case
        self.device = device
        self.context = impl.context
        self.mutates = self.inputs.reset is not None
        with self.context():
            calls = [self._bind(inputs) for inputs in batches]
            self.works = [self._work(call, inputs) for call, inputs in zip(calls, batches, strict=True)]
        self._finish = calls[0].finish
        turns = cycle(self.works)
        self.run: Callable[[], Any] = lambda: next(turns)()  # the timed work, on the next batch
        self.wall_clock = self.inputs.wall_clock

    def reset(self) -> None:
        if self.inputs.reset:
            self.inputs.reset()

    def synchronize(self) -> None:
        torch.get_device_module(self.device).synchronize(self.device)

    def result(self) -> Results:
        """What the work gives on the first batch, in stock's layout."""
        with self.context():
            self.reset()
            result = self.works[0]()
        self.synchronize()
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        return self._finish(results) if self._finish else results

    def _bind(self, inputs: Inputs) -> Call:
        if self.impl.setup:
            return self.impl.function(inputs)
        return Call(partial(self.impl.function, *inputs.args, **inputs.kwargs))

    def _work(self, call: Call, inputs: Inputs) -> Callable[[], Any]:
        phase, forward, upstream = self.case.phase, call.forward, inputs.upstream
        wrt = inputs.wrt if call.wrt is None else call.wrt
        coalesce = self.impl.sparse and self.case.options.get("sparse") == "coalesced"
        grad: Callable[..., Results] = _coalesced_grad if coalesce else torch.autograd.grad
        if phase == "forward":
            return forward
        if phase == "step":
            return lambda: grad(forward(), wrt, upstream)
        output = _differentiable(forward(), "output")
        if phase == "backward":
            return partial(grad, output, wrt, upstream, retain_graph=True)
        assert upstream is not None, "a double backward needs an upstream gradient"
        upstream = upstream.detach().requires_grad_()
        first = torch.autograd.grad(output, wrt, upstream, create_graph=True)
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


def _coalesced_grad(*args: Any, **kwargs: Any) -> Results:
    return tuple(g.coalesce() if g.is_sparse else g for g in torch.autograd.grad(*args, **kwargs))
