"""`embedding_bag(indices, weight, offsets, mode=...)`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import base, ours, reference, stock
from suites.catalog.ops.base import BACKWARD, BOTH, DOUBLE, FIRST_ORDER, FORWARD, INT32, STEP
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import suite
from suites.inputs import seeded
from suites.inputs import workloads as w
from suites.inputs.survey import Survey
from suites.model.cases import Case, Request, Workload


@suite("embedding_bag")
class EmbeddingBag(base.OpSuite):
    def smoke(self) -> Iterator[Case]:
        yield from self.core(w.SMALL, "smoke", mode="sum")
        yield from self.cross(w.SMALL, FIRST_ORDER, mode="max")
        yield from self.cross(w.SMALL, FIRST_ORDER, mode="mean", padding_idx=0)
        yield from self.cross(w.SMALL, BACKWARD, mode="sum", per_sample_weights=True)
        yield from self.cross(w.SMALL, BACKWARD, mode="sum", sparse="coalesced")

    def default(self, request: Request) -> Iterator[Case]:
        recsys = w.recsys(request.device_type, request.device_bytes)
        yield from self.cross(w.TINY_5, STEP, BOTH, mode="sum")
        yield from self.cross(recsys, FIRST_ORDER, BOTH, mode="sum")
        yield from self.cross(w.ragged(recsys), FIRST_ORDER, BOTH, mode="mean")
        yield from self.cross(recsys, FIRST_ORDER, BOTH, mode="max")
        yield from self.cross(recsys, FORWARD, BOTH, mode="sum", padding_idx=0)
        yield from self.cross(recsys, FORWARD, mode="sum", per_sample_weights=True)
        yield from self.cross(recsys, FORWARD, mode="sum", max_norm=1.0)
        yield from self.cross(w.NARROW, FIRST_ORDER, BOTH, mode="sum")
        yield from self.cross(w.NARROW, BACKWARD + DOUBLE, ("float32",), INT32, mode="sum")
        yield from self.cross(w.NARROW, BACKWARD, mode="sum", padding_idx=0)
        yield from self.cross(w.NARROW, BACKWARD, mode="sum", per_sample_weights=True)
        yield from self.cross(w.NARROW, BACKWARD, BOTH, mode="sum", sparse="coalesced")
        yield from self.cross(w.NARROW, BACKWARD, mode="sum", sparse="returned")

    def memory_bound(self, request: Request) -> Iterator[Case]:
        yield from self.cross(w.UNCACHED, FIRST_ORDER, mode="sum")
        # Hits and misses mix under skew, and there a lost prefetch costs most.
        yield from self.cross(w.recsys("cpu"), FORWARD, mode="sum")
        yield from self.cross(w.ragged(w.recsys("cpu")), FORWARD, mode="mean")

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        for draw in survey.draws(self.name, 24, bags=True):
            yield from self.cross(draw.load, FIRST_ORDER, (draw.dtype,), mode=draw.pick(("sum", "mean")))

    def custom(self, load: Workload, preset: str) -> Iterator[Case]:
        yield from self.core(load, preset, mode="sum")
        dtypes = ("float32",) if preset == "smoke" else BOTH
        if preset == "full" or (load.trace and load.trace.weights is not None):
            yield from self.cross(load, FIRST_ORDER, dtypes, mode="sum", per_sample_weights=True)
        if preset != "smoke":
            for mode in ("mean", "max"):
                phases = base.THREE_PHASES if preset == "full" else FIRST_ORDER
                yield from self.cross(load, phases, dtypes, mode=mode)
            yield from self.sparse(load, mode="sum")
        if preset == "full":
            yield from self.cross(load, FIRST_ORDER, dtypes, mode="sum", padding_idx=0)
            yield from self.cross(load, BACKWARD, mode="sum", scale_grad_by_freq=True)
            yield from self.cross(load, FORWARD, mode="sum", max_norm=1.0)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        shared = base.Operands(case, device)
        for batch in seeded.lookups(case.workload):
            offsets = batch.offsets
            assert offsets is not None
            indices, bags = shared.padded(batch.indices), len(offsets)
            options: dict[str, Any] = base.stock_options(case)
            wrt = [shared.table]
            if case.options.get("per_sample_weights"):
                weights = shared.values(indices.shape, "sample weights")
                if batch.weights is not None:
                    weights.copy_(seeded.rounded(torch.tensor(batch.weights), weights.dtype))
                options["per_sample_weights"] = weights
                learn = not case.workload.call or case.workload.call.weights_learn
                wrt += [weights] if learn and case.phase != "double_backward" else []
            yield Inputs(
                case,
                (shared.index(indices), shared.table, shared.index(offsets)),
                options,
                tuple(wrt),
                shared.upstream(bags, case.workload.dim),
                shared.cotangents,
                shared.restorer(indices),
                seeded.skew_columns(indices) | {"bags": bags},
            )

    def reference(self, inputs: Inputs) -> list[Expected]:
        indices, offsets = reference.host(inputs.args[0]), reference.host(inputs.args[2])
        table, phase, mode = inputs.args[1], inputs.case.phase, inputs.kwargs.get("mode", "mean")
        bags = np.repeat(np.arange(len(offsets)), np.diff(offsets, append=len(indices)))
        kept = indices != inputs.kwargs.get("padding_idx", -1)
        if mode == "max":
            return [_max_reference(inputs, indices[kept], bags[kept], len(offsets))]
        weights = kept * 1.0 if phase == "forward" else reference.gradient_weights(inputs, indices)
        if mode == "mean":
            weights /= np.bincount(bags, kept).clip(min=1)[bags]
        if "per_sample_weights" in inputs.kwargs:
            weights *= reference.host(inputs.kwargs["per_sample_weights"])
        if phase in ("forward", "double_backward"):
            source = table if phase == "forward" else inputs.cotangents[0]
            return [reference.row_sums(inputs, source, indices, bags, len(offsets), weights)]
        expected = [reference.row_gradient(inputs, indices, bags, weights)]
        if len(inputs.wrt) > 1:
            terms = reference.host(reference.take(table, indices)) * reference.host(inputs.upstream)[bags]
            value, magnitude = (torch.from_numpy(t.sum(axis=1) * kept) for t in (terms, abs(terms)))
            expected.append(Expected(value, magnitude, torch.from_numpy(np.count_nonzero(terms, axis=1) + 1)))
        return expected

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        indices, table, offsets = inputs.args
        row, weights = table[0].nbytes, inputs.kwargs.get("per_sample_weights")
        listed = indices.nbytes + offsets.nbytes + (0 if weights is None else weights.nbytes)
        touched = inputs.columns["distinct_rows"] * row
        read, written = base.lookup_traffic(inputs, listed, touched, len(offsets) * row, table.nbytes)
        if len(inputs.wrt) > 1 and inputs.case.phase != "forward":
            return read + touched, written + inputs.wrt[1].nbytes
        return read, written


def _max_reference(inputs: Inputs, indices: np.ndarray, bags: np.ndarray, count: int) -> Expected:
    table, phase = inputs.args[1], inputs.case.phase
    dim = table.shape[1]
    looked_up = reference.host(reference.take(table, indices))
    filled, starts = np.unique(bags, return_index=True)
    winners = np.zeros((len(filled), dim), np.int64)
    for bag, (start, stop) in enumerate(zip(starts, [*starts[1:], len(indices)], strict=False)):
        winners[bag] = indices[start + looked_up[start:stop].argmax(axis=0)]
    positions = winners * dim + np.arange(dim)
    if phase in ("backward", "step"):
        return reference.element_gradient(positions, reference.host(inputs.upstream)[filled], table.shape)
    value = np.zeros((count, dim))
    source = table if phase == "forward" else inputs.cotangents[0]
    value[filled] = reference.host(reference.take(source.view(-1), positions))
    return Expected(torch.from_numpy(value))


stock.register("embedding_bag", torch.nn.functional.embedding_bag, "sparse")


def _is_plain_sum(case: Case) -> bool:
    return case.options["mode"] != "max" and set(case.options) <= {"mode", "per_sample_weights"}


@stock.index_add("embedding_bag", _is_plain_sum)
def index_add(
    indices: Tensor, weight: Tensor, offsets: Tensor, mode: str, per_sample_weights: Tensor | None = None
) -> Tensor:
    """Its backward selects each lookup's upstream row, then calls `index_add_`."""
    sizes = offsets.diff(append=offsets.new_full((1,), len(indices)))
    bags = torch.repeat_interleave(sizes, output_size=len(indices))
    rows = weight.index_select(0, indices)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    sums = rows.new_zeros(len(offsets), rows.shape[1]).index_add_(0, bags, rows)
    return sums / sizes.clamp(min=1)[:, None] if mode == "mean" else sums


ours.register("embedding_bag", "sparse")
