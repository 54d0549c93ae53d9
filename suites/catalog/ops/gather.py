"""`gather(input, dim, index)` on a rows x dim input. The option `layout` shapes the index:

rows    `lookups` row numbers, each expanded along its row
dim0    lookups x dim, along dimension 0
dim1    rows x dim, along dimension 1
top-k   rows x (lookups / rows), along dimension 1, as a router picks each token's experts
column  one element of each row, as a loss picks its targets
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import base, ours, reference, stock
from suites.catalog.ops.base import BACKWARD, BOTH, DOUBLE, FIRST_ORDER, INT32, STEP
from suites.catalog.ops.recorded import Recorded
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite
from suites.inputs import custom, seeded
from suites.inputs import workloads as w
from suites.inputs.survey import Survey, named
from suites.model.cases import Case, Request, Workload


@suite("gather")
class Gather(base.OpSuite):
    recorded = Recorded()

    def smoke(self) -> Iterator[Case]:
        yield from self.core(w.SMALL_GATHER, "smoke", layout="dim1")
        yield from self.cross(w.SMALL_GATHER, BACKWARD, layout="dim0")
        yield from self.cross(w.SMALL_GATHER, BACKWARD, layout="column", sparse="coalesced")
        yield from self.cross(w.SMALL, FIRST_ORDER, layout="rows")

    def default(self, request: Request) -> Iterator[Case]:
        yield from self.cross(w.TINY_5, STEP, BOTH, layout="rows")
        for layout in ("dim0", "dim1", "rows"):
            yield from self.cross(w.SQUARE, FIRST_ORDER, BOTH, layout=layout)
        yield from self.cross(w.SQUARE, DOUBLE, ("float32",), INT32, layout="dim1")
        if request.device_type == "cuda":  # where skew makes atomics collide
            yield from self.cross(w.SQUARE_SKEWED, BACKWARD, BOTH, layout="dim0")
        yield from self.cross(w.VECTOR, BACKWARD, layout="dim0")
        yield from self.cross(w.SCORES, BACKWARD, layout="top-k")
        yield from self.cross(w.LOGITS, FIRST_ORDER, layout="column")
        yield from self.cross(w.LOGITS, BACKWARD, layout="column", sparse="coalesced")

    def memory_bound(self, request: Request) -> Iterator[Case]:
        return self.cross(w.UNCACHED_ELEMENTS, FIRST_ORDER, layout="dim0")

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        for draw in survey.draws(self.name, 12):
            layout, load = draw.pick(("rows", "dim0", "dim1", "top-k")), draw.load
            if layout in ("dim1", "top-k"):  # the index has a line for each row of the table
                picks = load.dim if layout == "dim1" else max(1, load.dim // 8)
                load = named(custom.Shape(load.lookups, load.dim, load.lookups * picks, None, load.zipf))
            yield from self.cross(load, FIRST_ORDER, (draw.dtype,), layout=layout)

    def full(self, request: Request) -> Iterator[Case]:
        for load in (w.SQUARE, w.SQUARE_SKEWED):
            for layout in ("dim0", "dim1", "rows"):
                yield from self.core(load, "full", layout=layout)
        yield from self.core(w.LOGITS, "full", layout="column")
        yield from self.sparse(w.LOGITS, layout="column")

    def custom(self, load: Workload, preset: str) -> Iterator[Case]:
        yield from self.core(load, preset, layout="rows")
        if preset != "smoke" and load.trace is None:
            yield from self.cross(load, FIRST_ORDER, layout="dim0")

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        shared, load = base.Operands(case, device), case.workload
        axis, shape = _index_shape(case)
        if case.options["layout"] == "rows":
            batches = (batch.indices[:, None] for batch in seeded.lookups(load))
        else:
            size, limit = shape[0] * shape[1], shared.table.shape[axis]
            batches = (seeded.draw(load, size, limit, f"indices {n}").reshape(shape) for n in count())
        for number, indices in enumerate(batches):
            yield Inputs(
                case,
                (shared.table, axis, shared.index(indices).expand(shape)),
                wrt=(shared.table,),
                upstream=shared.upstream(*shape),
                cotangents=shared.cotangents,
                columns={} if number else seeded.skew_columns(indices),
            )

    def reference(self, inputs: Inputs) -> list[Expected]:
        table, _, index = inputs.args
        backward = inputs.case.phase in ("backward", "step")
        source = inputs.cotangents[0] if inputs.cotangents else table
        if inputs.case.options["layout"] == "rows":
            rows = reference.host(index[:, 0])
            if backward:
                return [reference.row_gradient(inputs, rows, np.arange(len(rows)), np.ones(len(rows)))]
            return [Expected(reference.take(source, rows))]
        if backward:
            upstream = reference.host(inputs.upstream)
            return [reference.element_gradient(_positions(inputs), upstream, tuple(table.shape))]
        return [Expected(reference.take(source.view(-1), _positions(inputs)))]

    def lookups(self, case: Case) -> int:
        """An expanded index counts its rows, and any other its elements."""
        return case.workload.lookups if case.options["layout"] == "rows" else math.prod(_index_shape(case)[1])

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        table, _, index = inputs.args
        if inputs.case.options["layout"] == "rows":
            listed, touched = index[:, 0].nbytes, inputs.columns["distinct_rows"] * table[0].nbytes
        else:
            used = np.zeros(table.numel(), bool)
            used[_positions(inputs)] = True
            listed, touched = index.nbytes, int(np.count_nonzero(used)) * table.element_size()
        return base.lookup_traffic(
            inputs, listed, touched, index.numel() * table.element_size(), table.nbytes
        )

    def width(self, case: Case) -> int:
        return case.workload.dim if case.options["layout"] == "rows" else 1


def _index_shape(case: Case) -> tuple[int, tuple[int, int]]:
    """The dimension gathered along, and the index's shape."""
    load, layout = case.workload, case.options["layout"]
    if layout in ("rows", "dim0"):
        return 0, (load.lookups, load.dim)
    return 1, (
        load.rows,
        {"dim1": load.dim, "top-k": max(1, load.lookups // load.rows), "column": 1}[str(layout)],
    )


def _positions(inputs: Inputs) -> np.ndarray:
    """Where each gathered element lies in the flattened input."""
    table, axis, index = inputs.args
    chosen, width = reference.host(index), table.shape[1]
    return chosen * width + np.arange(width) if axis == 0 else chosen + np.arange(len(table))[:, None] * width


stock.register("gather", torch.gather, "sparse_grad")


@stock.index_add("gather", lambda case: base.is_dense(case) and not case.workload.call)
def index_add(table: Tensor, axis: int, index: Tensor) -> Tensor:
    """`index_select`, whose backward is `index_add_`: of whole rows where it can, else of elements."""
    width = table.shape[1]
    if axis == 0 and (index.stride(1) == 0 or width == 1):
        return table.index_select(0, index[:, 0])
    others = torch.arange(table.shape[1 - axis], device=table.device)
    positions = index.long() * width + others if axis == 0 else index + others[:, None] * width
    return table.view(-1).index_select(0, positions.view(-1)).view(index.shape)


ours.register("gather", "sparse_grad")
