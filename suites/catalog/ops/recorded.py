"""A recorded call of gather, index_select, index_add or scatter_add, at any rank and along any dimension."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from suites.catalog.ops import reference
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import Suite
from suites.inputs import seeded
from suites.model.cases import DTYPE_BYTES, Case, Lookups, Request

_ADDS = ("index_add", "scatter_add")
_OF_SLICES = ("index_select", "index_add")


class Recorded(Suite):
    """Stands in for those ops' suites, whose own cases are all 2-D."""

    def cases(self, request: Request) -> Iterable[Case]:
        return ()

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        values = cache(partial(seeded.values, dtype=case.dtype, device=device))
        for batch in case.workload.batches:
            table, picked = values(batch.table_shape, seed="table"), _picked_shape(case, batch)
            index = seeded.index_tensor(batch.indices, case.index_dtype, device).expand(batch.index_shape)
            terms = (values(picked, seed="source"),) if case.suite in _ADDS else ()
            output = batch.table_shape if terms else picked
            yield Inputs(
                case,
                (table, _dim(case), index, *terms),
                {name: value for name, value in case.options.items() if name == "alpha"},
                wrt=terms or (table,),
                upstream=None if case.phase == "forward" else values(output, seed="upstream"),
                columns=seeded.skew_columns(batch.indices),
            )

    def reference(self, inputs: Inputs) -> list[Expected]:
        case, table, forward = inputs.case, inputs.args[0], inputs.upstream is None
        places, width = _places(case, case.workload.batches[0])
        factors, sources = np.full(len(places), inputs.kwargs.get("alpha", 1.0)), np.arange(len(places))
        if forward != (case.suite in _ADDS):  # it copies
            taken = reference.take(
                (table if inputs.upstream is None else inputs.upstream).view(-1, width), places
            )
            taken = taken.view(_picked_shape(case, case.workload.batches[0]))
            return [
                Expected(taken.double() * factors[0], terms=2, roundings=2)
                if inputs.kwargs
                else Expected(taken)
            ]
        terms = reference.host(inputs.args[3] if forward else inputs.upstream).reshape(-1, width)
        if forward:
            sums = reference.weighted_sums(places, table.numel() // width, factors, terms, sources)
            return [reference.added_to(table, sums)]
        rows, targets = np.unique(places, return_inverse=True)
        sums = reference.weighted_sums(targets, len(rows), factors, terms, sources)
        return [replace(sums, rows=torch.from_numpy(rows), shape=tuple(table.shape))]

    def footprint(self, case: Case) -> int:
        return 3 * self._elements(case) * DTYPE_BYTES[case.dtype] + self.host_footprint(case)

    def host_footprint(self, case: Case) -> int:
        return 16 * self._elements(case)

    def _elements(self, case: Case) -> int:
        batch = case.workload.batches[0]
        return math.prod(batch.table_shape) + math.prod(_picked_shape(case, batch))


def _dim(case: Case) -> int:
    assert case.workload.call
    return case.workload.call.dim


def _picked_shape(case: Case, batch: Lookups) -> tuple[int, ...]:
    shape, dim = batch.table_shape, _dim(case)
    return (
        (*shape[:dim], *batch.index_shape, *shape[dim + 1 :])
        if case.suite in _OF_SLICES
        else batch.index_shape
    )


def _places(case: Case, batch: Lookups) -> tuple[np.ndarray, int]:
    """Where each pick lies, with the table seen as rows of the trailing axes that are picked whole."""
    shape, picked, dim, index = batch.table_shape, _picked_shape(case, batch), _dim(case), batch.indices
    if case.suite in _OF_SLICES:
        index = index.reshape([-1 if axis == dim else 1 for axis in range(len(shape))])
    rank = len(shape)
    while rank > dim + 1 and index.shape[rank - 1] == 1 and picked[rank - 1] == shape[rank - 1]:
        rank -= 1
    coordinates = list(np.indices(picked[:rank], sparse=True))
    coordinates[dim] = np.broadcast_to(index.reshape(index.shape[:rank]), picked[:rank])
    return np.ravel_multi_index(coordinates, shape[:rank]).ravel(), math.prod(shape[rank:])
