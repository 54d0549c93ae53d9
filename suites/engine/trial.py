"""One implementation on one case, prepared so that a call does nothing but the timed work."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch

from suites.catalog.problem import Call, Inputs, Results
from suites.catalog.registry import IMPLEMENTATIONS, Implementation, suite_of
from suites.model.cases import BATCHES, Case


def make_batches(case: Case, device: torch.device | str, count: int = BATCHES) -> list[Inputs]:
    """The inputs that all of a case's implementations share."""
    suite = suite_of(case)
    batches = list(islice(suite.inputs(case, torch.device(device)), count))
    if batches[0].reset:  # it restores only what the first batch changes
        del batches[1:]
    for tensor in (tensor for inputs in batches for tensor in inputs.wrt):
        tensor.requires_grad_(suite.phases[case.phase].differentiates)
    return batches


def prepare(case: Case, impl: str, device: torch.device | str) -> "Trial":
    return Trial(IMPLEMENTATIONS[case.suite][impl], make_batches(case, device), torch.device(device))


class Trial:
    """The `Work` that a device times. Where it `mutates`, every `run` needs its own `reset`."""

    def __init__(
        self,
        impl: Implementation,
        batches: Sequence[Inputs],
        device: torch.device,
        beat: Callable[[], object] = lambda: None,  # hears of each call that is off the clock
    ) -> None:
        self.impl, self.device, self.beat, self.context = impl, device, beat, impl.context
        self.inputs, self.case, self.wall_clock = batches[0], batches[0].case, batches[0].wall_clock
        self.mutates, self.reset = self.inputs.reset is not None, self.inputs.reset or (lambda: None)
        self.coalesces = impl.sparse and self.case.options.get("sparse") == "coalesced"
        with self.context():
            calls, self.works = zip(*map(self._prepare, batches), strict=True)
        self._finish, self._rewind, turns = calls[0].finish, calls[0].rewind, cycle(self.works)
        self.run: Callable[[], Any] = lambda: next(turns)()  # the timed work, on the next batch

    def synchronize(self) -> None:
        torch.get_device_module(self.device).synchronize(self.device)

    def result(self, watcher: AbstractContextManager[Any] | None = None) -> Results:
        """What the work gives on the first batch, in stock's layout. The work alone runs under `watcher`."""
        self.beat()
        with self.context():
            self.reset()
            if self._rewind:
                self._rewind()
            with watcher or nullcontext():
                result = self.works[0]()
        self.synchronize()
        self.beat()
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        return self._finish(results) if self._finish else results

    def _prepare(self, inputs: Inputs) -> tuple[Call, Callable[[], Any]]:
        self.beat()
        function, phase = self.impl.function, suite_of(self.case).phases[self.case.phase]
        call = function(inputs) if self.impl.setup else Call(partial(function, *inputs.args, **inputs.kwargs))
        call = replace(call, wrt=inputs.wrt) if call.wrt is None else call
        grad = _coalesced_grad if self.coalesces else torch.autograd.grad
        return call, phase.prepare(call, inputs, grad)


def _coalesced_grad(*args: Any, **kwargs: Any) -> Results:
    return tuple(g.coalesce() if g.is_sparse else g for g in torch.autograd.grad(*args, **kwargs))
