"""What does a deterministic backward cost, in a model that differentiates it again?"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.ops.embedding import index_add
from suites.catalog.ops.ours import Lazy, op
from suites.catalog.problem import Call, Expected, Inputs
from suites.catalog.registry import implementation, suite
from suites.catalog.studies.study import Study
from suites.inputs import seeded
from suites.model.cases import Case, Request, Workload

_OUTPUTS = 16  # a narrow linear layer, so that the lookups stay a large part of the step
_HOT_SHARES = {"smoke": (0, 1), "default": (0, 0.1, 0.5, 1), "full": (0, 0.01, 0.1, 0.25, 0.5, 0.9, 1)}


@suite("gradient_penalty")
class GradientPenalty(Study):
    dtypes = ("float32", "float64")  # a hot row's squared gradient overflows float16

    def cases(self, request: Request) -> Iterator[Case]:
        if request.workload:
            yield Case(self.name, request.workload, "step")
            return
        rows, dim, lookups = 10_000, 128, 16_384
        if request.preset == "smoke":
            rows, dim, lookups = 1_000, 32, 4_096
        elif request.device_type == "cuda":
            rows, dim, lookups = 50_257, 768, 65_536
        for share in _HOT_SHARES[request.preset]:
            load = Workload(f"{rows}x{dim}-n{lookups}", rows, dim, lookups, hot_share=share)
            yield Case(self.name, load, "step", options={"hot_share": share})

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        load = case.workload
        table = seeded.values((load.rows, load.dim), case.dtype, device, "table")
        linear = seeded.values((_OUTPUTS, load.dim), case.dtype, device, "linear")
        # Without these, all of a row's terms would be equal, and any order would give the same sum.
        targets = seeded.values((load.lookups, _OUTPUTS), case.dtype, device, "targets")
        for batch in seeded.lookups(load):
            indices = seeded.index_tensor(batch.indices, case.index_dtype, device)
            columns = seeded.skew_columns(batch.indices)
            yield Inputs(case, (indices, table, linear, targets), wrt=(table, linear), columns=columns)

    def reference(self, inputs: Inputs) -> list[Expected]:
        """The step's gradients in closed form, on the rows that were looked up."""
        indices, table, linear, targets = inputs.args
        rows, inverse, counts = indices.unique(return_inverse=True, return_counts=True)
        used, weight, counts = table[rows].double(), linear.double(), counts[:, None]
        summed = used.new_zeros(len(rows), _OUTPUTS).index_put_((inverse,), targets.double(), accumulate=True)
        residual = counts * (used @ weight.T) - summed
        penalised = 2 * residual @ weight  # the penalty's derivative by the table's gradient
        by_output = residual + counts * (penalised @ weight.T)
        by_table, by_linear = by_output @ weight, by_output.T @ used + residual.T @ penalised
        # The products cancel, so errors scale with the largest entry. A row is summed once in each pass.
        products = 4 * (table.shape[1] + _OUTPUTS)
        largest = by_table.abs().amax(1, keepdim=True)
        of_row, of_linear = largest.maximum(largest.median()), float(by_linear.abs().max())
        return [
            Expected(by_table, of_row, 2 * counts + products, rows, table.shape, scale=of_row),
            Expected(by_linear, of_linear, 2 * len(indices) + products, scale=of_linear),
        ]

    def footprint(self, case: Case) -> int:
        return 4 * super().footprint(case)


def _loss(
    lookup: Callable[[Tensor, Tensor], Tensor],
    indices: Tensor,
    table: Tensor,
    linear: Tensor,
    targets: Tensor,
) -> Tensor:
    loss = (functional.linear(lookup(indices, table), linear) - targets).square().sum() / 2
    (gradient,) = torch.autograd.grad(loss, table, create_graph=True)
    return loss + gradient.square().sum()


def _enter(name: str, lookup: Lazy, origin: str, sum_order: str = "unstated") -> None:
    enter = implementation(name, "gradient_penalty", setup=True, origin=origin, sum_order=sum_order)
    enter(lambda inputs: Call(partial(_loss, lookup(), *inputs.args)))


# Stock's matmul takes part, so not even the sorted lookup promises this step's bits.
_enter("torch", lambda: functional.embedding, "stock")
_enter("torch-index-add", lambda: index_add, "stock", "atomic")
_enter("embedlab", lambda: op("embedding"), "ours")
_enter("embedlab-index-add", lambda: op("embedding", algorithm="index_add"), "ours", "atomic")
