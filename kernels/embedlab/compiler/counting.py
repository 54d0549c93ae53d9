"""Lets coverage() count the lookups that a compiled graph makes in Inductor's own code."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from embedlab.compiler import hooks
from embedlab.compiler.builder import Builder, value
from embedlab.compiler.opaque import define

aten = torch.ops.aten

_LABELS: dict[Any, str] = {
    aten.embedding.default: "embedding",
    aten.gather.default: "gather",
    aten.index.Tensor: "index",
    aten.index_put.default: "index_put",
    aten.scatter.src: "scatter",
    aten.scatter_add.default: "scatter_add",
    aten.scatter_reduce.two: "scatter_reduce",
}


def _count(token: Tensor, labels: str) -> None:
    if hooks.enabled:
        hooks.left_to_inductor.update(labels.split())


# It claims to write its token, or Inductor would drop it as dead code.
_COUNT = define("count_lookups", "(Tensor(a!) token, str labels) -> ()", _count)


def count_lookups(module: GraphModule) -> None:
    """Adds one call to a forward or backward graph, which counts all of them."""
    builder = Builder(module.graph)
    lookups = [node for node in builder.walk() if node.target in _LABELS]
    if not lookups:
        return
    builder.current = lookups[0]
    token = builder.call(aten.empty.memory_format, [1], dtype=torch.uint8, device=value(lookups[0]).device)
    builder.call(_COUNT, token, " ".join(_LABELS[node.target] for node in lookups))
    module.recompile()
