"""Has a compiled graph call stock's op as eager code does, which under enable() runs on our kernels.

The call then has eager's checks and bits, and coverage() counts it. Inductor would generate its own code for
stock's op, so each has a twin here that it cannot see into.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from embedlab.compiler.builder import Builder, arguments, repeats_from, same, value
from embedlab.compiler.opaque import define, out_of_place

aten = torch.ops.aten

_TWINS = {
    aten.index_put.default: out_of_place("eager_index_put", aten.index_put_.default, torch.preserve_format),
    aten.index_add.default: out_of_place("eager_index_add", aten.index_add_.default),
    aten.index_reduce.default: out_of_place("eager_index_reduce", aten.index_reduce_.default),
    aten.scatter.src: out_of_place("eager_scatter", aten.scatter_.src),
    aten.scatter.reduce: out_of_place("eager_scatter_with", aten.scatter_.reduce),
    aten.scatter_add.default: out_of_place("eager_scatter_add", aten.scatter_add_.default),
    aten.scatter_reduce.two: out_of_place("eager_scatter_reduce", aten.scatter_reduce_.two),
}
_EMBEDDING_BACKWARD = define(
    "eager_embedding_backward",
    "(Tensor grad, Tensor indices, SymInt rows, SymInt padding, bool by_frequency) -> Tensor",
    aten.embedding_dense_backward.default,
    lambda grad, indices, rows, *_: grad.new_empty((rows, grad.size(-1))),
)


def can_sum(values: Tensor) -> bool:
    return values.device.type in ("cpu", "cuda") and (values.is_floating_point() or values.is_complex())


def as_in_eager(builder: Builder, node: Node) -> Node | None:
    """The node's replacement, unless its result is the same in any order of its terms."""
    if node.target is aten.embedding_dense_backward.default:
        return builder.call(_EMBEDDING_BACKWARD, *arguments(node).values())
    if node.target not in _TWINS:
        return None
    given = arguments(node)
    indices = [index for index in given.get("indices") or [given["index"]] if index is not None]
    if any(value(index).dtype in (torch.bool, torch.uint8) for index in indices):
        return None
    assigns = node.target is aten.scatter.src or given.get("accumulate") is False
    if not (_may_race(given, indices) if assigns else can_sum(value(node))):
        return None
    args = map_arg(node.args, lambda operand: _on_device(builder, operand, value(node).device))
    return builder.call(_TWINS[node.target], *args, **node.kwargs)


def _on_device(builder: Builder, operand: Node, device: torch.device) -> Node:
    """A subscript of a GPU's tensor may be on the host. A CUDA graph could not capture its copy in our op."""
    if getattr(value(operand), "device", device) == device:
        return operand
    if operand.target is torch.ops.prims.iota.default:
        return builder.call(operand.target, *operand.args, **{**operand.kwargs, "device": device})
    return builder.call(torch.ops.prims.device_put.default, operand, device)


def _may_race(given: dict[str, Any], indices: list[Node]) -> bool:
    """Whether an assignment may give one element two different values."""
    values = given.get("values") or given["src"]
    if values.target is aten.full.default or repeats_from(value(values), 0):
        return False
    if "dim" in given:
        return not _is_distinct(indices[0], given["dim"])
    if all(same(value(index).numel(), 1) for index in indices):
        return False
    return len(indices) > 1 or value(indices[0]).dim() > 1 or not _is_distinct(indices[0], 0)


def _is_distinct(index: Node, dim: int) -> bool:
    """Along `dim`, judging by what made it."""
    rank = value(index).dim()
    if rank == 0 or same(value(index).size(dim), 1):
        return True
    if index.target is torch.ops.prims.iota.default:  # a negative index would wrap onto another
        return all(isinstance(n := index.kwargs[name], int) and n >= 0 for name in ("start", "step"))
    maker = index.args[0] if index.target is operator.getitem and index.args[1] == 1 else None
    if isinstance(maker, Node) and maker.target in (aten.sort.default, aten.sort.stable, aten.topk.default):
        return arguments(maker)["dim"] % rank == dim % rank
    return False
