"""`aggregate(x, senders, receivers, weights)`: a graph layer's gather and sum, on edges in no order.

A sum has a fixed weight for each edge, as a GCN's does, and a mean has none. The gradient is by `x`.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import base, ours, reference, stock
from suites.catalog.ops.base import FORWARD, INT32, STEP
from suites.catalog.problem import Call, Expected, Inputs
from suites.catalog.registry import implementation, suite
from suites.inputs import seeded
from suites.inputs import workloads as w
from suites.inputs.survey import Survey
from suites.model.cases import Case, Request, Workload


@suite("aggregate")
class Aggregate(base.OpSuite):
    def smoke(self) -> Iterator[Case]:
        yield from self.weighted(w.SMALL_GRAPH, STEP)
        yield from self.cross(w.SMALL_GRAPH, FORWARD, ("bfloat16",), INT32, mode="mean")

    def default(self, request: Request) -> Iterator[Case]:
        yield from self.weighted(w.LAYER_GRAPH, FORWARD + STEP)

    def full(self, request: Request) -> Iterator[Case]:
        for load in (w.LAYER_GRAPH, w.GRAPH):
            yield from self.custom(load, "full")

    def memory_bound(self, request: Request) -> Iterator[Case]:
        return self.weighted(w.UNCACHED, FORWARD)

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        for draw in survey.draws(self.name, 6):
            yield from self.weighted(draw.load, STEP, (draw.dtype,))

    def custom(self, load: Workload, preset: str) -> Iterator[Case]:
        dtypes = base.BOTH if preset == "full" else ("float32",)
        yield from self.weighted(load, FORWARD + STEP, dtypes)
        if preset == "full":
            yield from self.cross(load, STEP, dtypes, mode="mean")

    def weighted(self, load: Workload, *axes: Sequence[str]) -> Iterator[Case]:
        return self.cross(load, *axes, mode="sum", per_sample_weights=True)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        shared, load = base.Operands(case, device), case.workload
        weights = shared.values((load.lookups,), "weights") if "per_sample_weights" in case.options else None
        upstream, options = shared.upstream(load.rows, load.dim), {"reduce": case.options["mode"]}
        for senders, receivers in seeded.edges(load):
            args = shared.table, shared.index(senders), shared.index(receivers), weights
            yield Inputs(case, args, options, (shared.table,), upstream, columns=seeded.skew_columns(senders))

    def sums_rows(self, case: Case) -> bool:
        return True

    def reference(self, inputs: Inputs) -> list[Expected]:
        x = inputs.args[0]
        senders, receivers, factors = entries(inputs)
        if inputs.upstream is None:
            return [reference.summed_rows(receivers, len(x), factors, x, senders)]
        return [reference.summed_rows(senders, len(x), factors, inputs.upstream, receivers)]

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        x, *edges = inputs.args
        listed = sum(each.nbytes for each in edges if each is not None)
        passes = 2 if inputs.case.phase == "step" else 1
        return passes * (listed + inputs.columns["distinct_rows"] * x[0].nbytes), passes * x.nbytes


def entries(inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The senders, the receivers, and each edge's factor."""
    senders, receivers = map(reference.host, inputs.args[1:3])
    if inputs.kwargs["reduce"] == "mean":
        return senders, receivers, 1 / np.bincount(receivers)[receivers]
    return senders, receivers, reference.host(inputs.args[3])


def spelled_out(x: Tensor, senders: Tensor, receivers: Tensor, weights: Tensor | None, reduce: str) -> Tensor:
    """As torch_geometric writes it, which takes stock's fast path for an expanded int64 index."""
    terms = x.index_select(0, senders)
    if weights is not None:
        terms = terms * weights[:, None]
    sums = torch.zeros_like(x).scatter_add_(0, receivers.long()[:, None].expand_as(terms), terms)
    if reduce == "sum":
        return sums
    counts = torch.zeros(len(x), device=x.device).index_add_(
        0, receivers, torch.ones(len(terms), device=x.device)
    )
    return (sums / counts.clamp(min=1)[:, None]).to(x.dtype)


_SPELLING = "scatter_add_(0, receivers, x.index_select(0, senders) * weights)"
implementation("torch", "aggregate", usage=_SPELLING)(spelled_out)
implementation("torch-deterministic", "aggregate", context=stock.deterministic, usage=stock.FLAG)(spelled_out)


@implementation(
    "embedlab",
    "aggregate",
    setup=True,
    origin="ours",
    strict=True,
    sum_order="fixed",
    usage="embedlab.aggregate(...)",
)
def _ours(inputs: Inputs) -> Call:
    return Call(partial(ours.op("aggregate"), *inputs.args, **inputs.kwargs))
