"""`scatter_add(input, dim, index, src)`, out of place. Besides whole rows it has an elementwise `layout`:

top-k   along dimension 1 of tokens x experts, as a router spreads each token's weights over its experts
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import base, ours, reference, stock
from suites.catalog.ops.slices import AddSuite
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite
from suites.inputs import seeded
from suites.inputs.workloads import EXPERTS, hot_row
from suites.model.cases import Case, Request, Workload


@suite("scatter_add")
class ScatterAdd(AddSuite):
    def default(self, request: Request) -> Iterator[Case]:
        yield from super().default(request)
        yield from self.cross(hot_row(request.device_type, request.device_bytes), self.summing, layout="rows")

    def routed(self, load: Workload, *axes: Sequence[str]) -> Iterator[Case]:
        return self.cross(replace(load, name=f"{load.name}-scores", dim=EXPERTS), *axes, layout="top-k")

    def shaped(self, rows: Tensor, source: Tensor) -> Tensor:
        return rows[:, None].expand_as(source)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        if not _is_top_k(case):
            yield from super().inputs(case, device)
            return
        shared, load = base.Operands(case, device), case.workload
        source, upstream = (
            shared.values((load.rows, load.lookups // load.rows), "source"),
            shared.upstream(load.rows, load.dim),
        )
        for experts in (seeded.routes(load, EXPERTS, f"routes {n}") for n in count()):
            args = shared.table, 1, shared.index(experts), source
            yield Inputs(case, args, wrt=(source,), upstream=upstream, columns=seeded.skew_columns(experts))

    def reference(self, inputs: Inputs) -> list[Expected]:
        if not _is_top_k(inputs.case):
            return super().reference(inputs)
        table, _, index, source = inputs.args
        positions = reference.host(index) + EXPERTS * np.arange(len(table))[:, None]
        if inputs.upstream is not None:
            return [Expected(reference.take(inputs.upstream.view(-1), positions))]
        terms = np.ones(positions.size), reference.host(source).reshape(-1, 1), np.arange(positions.size)
        return [reference.added_to(table, reference.weighted_sums(positions.ravel(), table.numel(), *terms))]

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        if inputs.upstream is None or not _is_top_k(inputs.case):
            return super().traffic(inputs)
        _, _, index, source = inputs.args
        return index.nbytes + source.nbytes, source.nbytes

    def width(self, case: Case) -> int:
        return 1 if _is_top_k(case) else case.workload.dim


def _is_top_k(case: Case) -> bool:
    return case.options["layout"] == "top-k"


stock.register_dense("scatter_add", torch.scatter_add, ScatterAdd.summing)
ours.register_both_ways("scatter_add", torch.scatter_add)
