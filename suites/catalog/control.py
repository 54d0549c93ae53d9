"""An op that does nothing. Between two torch installs it tells dispatch and autograd from a kernel."""

from collections.abc import Iterable, Iterator, Sequence

import torch

from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import Suite, implementation, suite
from suites.model.cases import Case, Request, Workload
from suites.model.measurement import BASELINE

NAME = "control"
CASES = {phase: Case(NAME, Workload("empty-op", 1, 1, 1), phase) for phase in ("forward", "backward")}


@suite(NAME)
class Control(Suite):
    def cases(self, request: Request) -> Iterable[Case]:
        return ()  # a comparison adds CASES itself, whatever the filters

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        value = torch.ones(1, 1, device=device)
        yield Inputs(case, (value,), wrt=(value,), upstream=torch.ones(1, 1, device=device))

    def reference(self, inputs: Inputs) -> Sequence[Expected]:
        return [Expected(torch.ones(1, 1, dtype=torch.float64, device=inputs.args[0].device))]


@implementation(BASELINE, NAME)
def empty_op(value: torch.Tensor) -> torch.Tensor:
    return value.view(1, 1)
