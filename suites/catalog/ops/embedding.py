"""`embedding(indices, weight)`."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import base, ours, reference, stock
from suites.catalog.ops.base import BACKWARD, BOTH, DOUBLE, FIRST_ORDER, FORWARD, INT32, STEP, THREE_PHASES
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite
from suites.inputs import seeded
from suites.inputs import workloads as w
from suites.inputs.survey import Survey
from suites.model.cases import Case, Request, Workload


@suite("embedding")
class Embedding(base.OpSuite):
    def smoke(self) -> Iterator[Case]:
        yield from self.core(w.SMALL, "smoke")
        yield from self.cross(w.SMALL, BACKWARD, ("bfloat16",))
        yield from self.options(w.SMALL)

    def default(self, request: Request) -> Iterator[Case]:
        yield from self.cross(w.TINY_5, STEP, BOTH)
        yield from self.cross(w.TINY, FIRST_ORDER)
        yield from self.cross(w.GPT2, THREE_PHASES, BOTH)
        yield from self.cross(w.GPT2, BACKWARD, ("float32",), INT32)
        yield from self.options(w.GPT2)
        yield from self.cross(w.GPT2, FORWARD, ("bfloat16",), max_norm=1.0)
        yield from self.cross(w.GPT2, BACKWARD, ("bfloat16",), sparse="coalesced")
        yield from self.cross(w.recsys(request.device_type, request.device_bytes), FIRST_ORDER, BOTH)
        yield from self.cross(w.NARROW, FIRST_ORDER, BOTH)
        yield from self.cross(w.NARROW, DOUBLE, ("float32",), INT32)
        yield from self.cross(w.TOKEN_TYPE, BACKWARD, BOTH)
        yield from self.cross(w.hot_row(request.device_type, request.device_bytes), BACKWARD)
        for load in w.SCALING:
            yield from self.cross(load, BACKWARD, BOTH)
        yield from self.cross(w.SCALING_WIDE, BACKWARD)
        if request.device_type == "cuda":
            yield from self.cross(w.LLM, FIRST_ORDER, BOTH)

    def memory_bound(self, request: Request) -> Iterator[Case]:
        return self.cross(w.UNCACHED, FIRST_ORDER)

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        for draw in survey.draws(self.name, 16):
            yield from self.cross(draw.load, FIRST_ORDER, (draw.dtype,))

    def custom(self, load: Workload, preset: str) -> Iterator[Case]:
        yield from self.core(load, preset)
        yield from self.options(load) if preset == "full" else self.sparse(load)

    def options(self, load: Workload) -> Iterator[Case]:
        yield from self.cross(load, BACKWARD, padding_idx=0)
        yield from self.cross(load, BACKWARD, scale_grad_by_freq=True)
        yield from self.cross(load, FORWARD, max_norm=1.0)
        yield from self.sparse(load)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        shared = base.Operands(case, device)
        for batch in seeded.lookups(case.workload):
            indices = shared.padded(batch.indices)
            yield Inputs(
                case,
                (shared.index(indices), shared.table),
                base.stock_options(case),
                (shared.table,),
                shared.upstream(len(indices), case.workload.dim),
                shared.cotangents,
                shared.restorer(indices),
                seeded.skew_columns(indices),
            )

    def reference(self, inputs: Inputs) -> list[Expected]:
        indices, phase = reference.host(inputs.args[0]), inputs.case.phase
        places = np.arange(len(indices))
        if phase in ("backward", "step"):
            weights = reference.gradient_weights(inputs, indices)
            return [reference.row_gradient(inputs, indices, places, weights)]
        if phase == "forward":
            table, weights = inputs.args[1], np.ones(len(indices))
        else:
            table, weights = inputs.cotangents[0], reference.gradient_weights(inputs, indices)
        if "max_norm" not in inputs.kwargs and (weights == 1).all():
            return [Expected(reference.take(table, indices))]
        return [reference.row_sums(inputs, table, indices, places, len(indices), weights)]

    def sums_rows(self, case: Case) -> bool:
        return case.phase in BACKWARD + STEP

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        indices, table = inputs.args
        row = table[0].nbytes
        touched = inputs.columns["distinct_rows"] * row
        return base.lookup_traffic(inputs, indices.nbytes, touched, len(indices) * row, table.nbytes)


stock.register("embedding", torch.nn.functional.embedding, "sparse")


@stock.index_add("embedding", lambda case: not case.options)
def index_add(indices: Tensor, weight: Tensor) -> Tensor:
    return weight.index_select(0, indices)  # whose backward is zeros.index_add_


@stock.indexing("embedding", "weight[indices]", phases=base.GRADIENTS, when=lambda case: not case.options)
def indexing(indices: Tensor, weight: Tensor) -> Tensor:
    return weight[indices]


ours.register("embedding", "sparse")
