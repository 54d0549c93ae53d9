"""What does max_norm's in-place write break, and what does avoiding it cost?"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from suites import seeded, workloads
from suites.cases import Case, Request
from suites.ops.embedding import Embedding
from suites.ops.ours import op
from suites.problem import Call, Expected, Inputs
from suites.registry import implementation, suite
from suites.store.schema import Row
from suites.studies import drift
from suites.studies.study import Lazy, Study
from suites.trial import Trial

_EMBEDDING = Embedding()


def _on_a_clone(indices: Tensor, weight: Tensor, max_norm: float) -> Tensor:
    return functional.embedding(indices, weight.clone(), max_norm=max_norm)


LOOKUPS: dict[str, Lazy] = {
    "torch": lambda: functional.embedding,
    "torch-clone": lambda: _on_a_clone,
    "embedlab": lambda: op("embedding"),
    "embedlab-out-of-place": lambda: op("embedding", inplace=False),
}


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

    def metrics(self, trial: Trial) -> Row:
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
    implementation(_name, "max_norm", setup=True, strict="embedlab" in _name)(partial(_bind, _lookup))
