"""`index_select(input, 0, index)`, whose backward is the row sums of `zeros.index_add_`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import base, ours, reference, stock
from suites.catalog.ops.base import BACKWARD, FORWARD
from suites.catalog.ops.slices import SliceSuite
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite
from suites.inputs import seeded
from suites.inputs import workloads as w
from suites.model.cases import Case, Request


@suite("index_select")
class IndexSelect(SliceSuite):
    summing = BACKWARD

    def default(self, request: Request) -> Iterator[Case]:
        yield from self.cross(w.GRAPH, FORWARD, layout="rows")
        yield from super().default(request)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        shared = base.Operands(case, device)
        for rows in self.batches(case):
            args, upstream = (
                (shared.table, 0, shared.index(rows)),
                shared.upstream(len(rows), case.workload.dim),
            )
            yield Inputs(case, args, wrt=args[:1], upstream=upstream, columns=seeded.skew_columns(rows))

    def reference(self, inputs: Inputs) -> list[Expected]:
        rows = reference.host(inputs.args[2])
        if inputs.upstream is None:
            return [Expected(reference.take(inputs.args[0], rows))]
        return [reference.row_gradient(inputs, rows, np.arange(len(rows)), np.ones(len(rows)))]

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        table, _, index = inputs.args
        touched, output = (rows * table[0].nbytes for rows in (inputs.columns["distinct_rows"], len(index)))
        return base.lookup_traffic(inputs, index.nbytes, touched, output, table.nbytes)


stock.register_dense("index_select", torch.index_select, IndexSelect.summing)


@stock.indexing("index_select", "input[index]")
def indexing(table: Tensor, dim: int, index: Tensor) -> Tensor:
    key: Any = (*[slice(None)] * dim, index) if dim else index
    return table[key]


ours.register_both_ways("index_select", torch.index_select)
