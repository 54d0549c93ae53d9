"""An edge case's tensors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops.edges.cases import edge_of
from suites.catalog.ops.edges.shapes import Edge
from suites.catalog.problem import Inputs
from suites.inputs import seeded
from suites.model.cases import Case

ADDS = ("index_add", "scatter_add")
_NOT_KEYWORDS = ("layout", "sparse")


def build(case: Case, device: torch.device) -> Inputs:
    edge = edge_of(case)

    def values(shape: Sequence[int], seed: str) -> Tensor:
        return _laid_out(seeded.values(shape, case.dtype, device, seed), edge.strides)

    table = seeded.values(edge.table, case.dtype, device, "table")
    table = (4 * table).round() if edge.ties else table
    table = table if edge.strides == "expanded" else _laid_out(table, edge.strides)
    index = _laid_out(seeded.index_tensor(_ids(edge), case.index_dtype, device), edge.strides)
    kwargs: dict[str, Any] = {name: v for name, v in case.options.items() if name not in _NOT_KEYWORDS}
    args: tuple[Any, ...] = (table, edge.dim, index)
    wrt, output = [table], _picked_shape(case, edge)
    if case.suite == "embedding":
        args = index, table
    elif case.suite == "embedding_bag":
        args = index, table, _offsets(case, edge, device)
        if "per_sample_weights" in kwargs:
            kwargs["per_sample_weights"] = values(edge.index, "sample weights")
            wrt.append(kwargs["per_sample_weights"])
    elif case.suite in ADDS:
        source = values(edge.source or output, "source")
        args, wrt, output = (*args, source), [source, table], edge.table
    double = case.phase == "double_backward"
    return Inputs(
        case,
        args,
        kwargs,
        wrt=tuple(wrt[:1] if double else wrt),
        upstream=None if case.phase == "forward" else values(output, "upstream"),
        cotangents=(values(wrt[0].shape, "cotangent"),) if double else (),
        reset=partial(table.detach().copy_, table.clone()) if "max_norm" in kwargs else None,
    )


def _ids(edge: Edge) -> np.ndarray:
    """The first, second and last rows are among them, since those are the ones that serve as padding."""
    limit = edge.table[edge.dim] if edge.table else 1
    ids = (seeded.bits(math.prod(edge.index), "ids") % np.uint64(limit)).astype(np.int64)
    for place, row in ((0, limit - 1), (1, 0), (3, 1), (4, 1)):
        ids[place : place + 1] = row % limit
    return ids.reshape(edge.index)


def _offsets(case: Case, edge: Edge, device: torch.device) -> Tensor | None:
    if edge.offsets is None:
        return None
    closing = edge.index if case.options.get("include_last_offset") else ()
    dtype = {"int32": "int64", "int64": "int32"}[case.index_dtype] if edge.mixed_dtypes else case.index_dtype
    offsets = seeded.index_tensor(np.array(edge.offsets + closing), dtype, device)
    return offsets if edge.strides == "expanded" else _laid_out(offsets, edge.strides)


def _picked_shape(case: Case, edge: Edge) -> tuple[int, ...]:
    """Of a lookup's output, or of what an add adds."""
    if case.suite == "embedding":
        return *edge.index, edge.table[1]
    if case.suite == "embedding_bag":
        return edge.index[0] if edge.offsets is None else len(edge.offsets), edge.table[1]
    if case.suite in ("gather", "scatter_add"):
        return edge.index
    dim = edge.dim % len(edge.table)
    return *edge.table[:dim], *edge.index, *edge.table[dim + 1 :]


def _laid_out(tensor: Tensor, strides: str) -> Tensor:
    """In storage no smaller than a contiguous tensor's, so that a kernel that ignores strides survives."""
    if strides == "transposed":
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)
    if strides == "sliced":
        wider = tensor.new_zeros([2 * size + 1 for size in tensor.shape])
        return wider[(slice(1, None, 2),) * tensor.dim()].copy_(tensor)
    if strides == "expanded":
        return tensor[..., :1].expand(tensor.shape)
    return tensor
