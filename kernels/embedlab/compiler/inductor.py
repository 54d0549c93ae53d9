"""Compiles a graph under embedlab.enable(): its sums run on our kernels, and its copies stay Inductor's.

The pass runs on the joint graph. So the partitioner never sees an edge-sized tensor that a fusion has
removed, and a backward that is compiled later belongs to its forward's mode.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import tls
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.virtualized import V
from torch.fx import Graph, GraphModule

from embedlab import _flags
from embedlab.compiler import counting, eager, hooks
from embedlab.compiler.builder import Builder
from embedlab.compiler.fusion import Fusion

aten = torch.ops.aten

# Inductor's decompositions of these scale each term, where our kernels scale the finished sum.
_KEPT_WHOLE = (aten.index_add.default, aten.index_reduce.default, aten.embedding_dense_backward.default)


def compile_graph(
    stock: Callable[..., Any], graph: GraphModule, inputs: Any, inner: Any, *args: Any, **kwargs: Any
) -> Any:
    """`stock` is Inductor's entry, and `inner` compiles each of the forward and the backward."""
    if frame := getattr(tls, "current_tx", None):
        switch = AttrSource(frame.import_source(hooks.__name__), "enabled")
        install_guard(switch.make_guard(GuardBuilder.CONSTANT_MATCH))
    if not _is_ours():
        return stock(graph, inputs, inner, *args, **kwargs)

    @functools.wraps(inner)
    def counted(part: GraphModule, *args: Any, **kwargs: Any) -> Any:
        counting.count_lookups(part)
        return inner(part, *args, **kwargs)

    with config.patch(joint_custom_post_pass=LookupPass(config.joint_custom_post_pass)):
        return stock(graph, inputs, counted, *args, **kwargs)


def _is_ours() -> bool:
    # An AOTInductor package must run where embedlab is not installed.
    return hooks.enabled and V.aot_compilation is not True


def decompositions() -> dict[Any, Callable[..., Any]]:
    stock = select_decomp_table()
    if not _is_ours():
        return stock
    return stock | {op: functools.partial(_unless_summed, stock[op]) for op in _KEPT_WHOLE if op in stock}


def _unless_summed(decompose: Callable[..., Any], values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return NotImplemented if eager.can_sum(values) else decompose(values, *args, **kwargs)


class LookupPass(CustomGraphPass):
    """Runs after the user's own passes, which therefore see stock's ops."""

    def __init__(self, given: Any) -> None:
        self.users = list(given) if isinstance(given, list | tuple) else [given] if given else []

    def __call__(self, graph: Graph) -> None:
        for user in self.users:
            user(graph)
        builder = Builder(graph)
        fusion = Fusion(builder)
        for node in builder.walk():
            if result := fusion.fuse(node) or eager.as_in_eager(builder, node):
                builder.replace(result)
        graph.eliminate_dead_code()

    def uuid(self) -> Any:
        """Part of the key of Inductor's caches. None turns them off, as a user's pass without one does."""
        theirs = [user.uuid() if isinstance(user, CustomGraphPass) else None for user in self.users]
        sources = (*sorted(Path(__file__).parent.glob("*.py")), _flags.HEADER)
        return (get_hash_for_files(tuple(map(str, sources))), *theirs) if all(theirs) else None
