"""What does max_norm's in-place write break, and what does avoiding it cost?"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.ops.embedding import Embedding
from suites.catalog.ops.ours import Lazy
from suites.catalog.problem import Call, Expected, Inputs
from suites.catalog.registry import Prepared, implementation, suite
from suites.catalog.studies import drift
from suites.catalog.studies.drift import LOOKUPS, OURS
from suites.catalog.studies.study import Study
from suites.inputs import seeded, workloads
from suites.model.cases import Case, Request
from suites.model.measurement import Row

_EMBEDDING = Embedding()


@suite("max_norm")
class MaxNorm(Study):
    def cases(self, request: Request) -> Iterator[Case]:
        load = request.workload or (workloads.SMALL if request.preset == "smoke" else workloads.GPT2)
        for phase in ("forward", "step"):
            yield Case(self.name, load, phase, options={"max_norm": 1.0})

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        return _EMBEDDING.inputs(case, device)

    def reference(self, inputs: Inputs) -> Sequence[Expected]:
        return _EMBEDDING.reference(inputs)

    def footprint(self, case: Case) -> int:
        return _EMBEDDING.footprint(case) + super().footprint(case)  # and the clone

    def host_footprint(self, case: Case) -> int:
        return _EMBEDDING.host_footprint(case)

    def metrics(self, trial: Prepared) -> Row:
        name = trial.impl.name
        if name not in LOOKUPS:
            return {}
        row: Row = {"survives_backward": survives_backward(LOOKUPS[name](), trial.device)}
        try:
            return row | {"ddp_drift": drift.measure(str(trial.device))[name]}
        except drift.DriftError as error:
            return row | {"reason": f"the DDP ranks did not run: {error}"}


def survives_backward(lookup: Callable[..., Tensor], device: torch.device) -> bool:
    """Whether a weight that a linear layer has already used can be looked up, as tied weights are."""
    weight = seeded.values((8, 32), "float32", device, "table").requires_grad_()
    earlier = functional.linear(torch.ones(32, device=device, requires_grad=True), weight)
    loss = earlier.sum() + lookup(torch.arange(4, device=device), weight, max_norm=1.0).sum()
    try:
        loss.backward()
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        return False
    return True


def _bind(lookup: Lazy, inputs: Inputs) -> Call:
    return Call(partial(lookup(), *inputs.args, **inputs.kwargs))


for _name, _lookup in LOOKUPS.items():
    _origin = "ours" if _name in OURS else "stock"
    _enter = implementation(_name, "max_norm", setup=True, strict=_name in OURS, origin=_origin)
    _enter(partial(_bind, _lookup))
