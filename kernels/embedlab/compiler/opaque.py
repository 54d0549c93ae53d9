"""Defines ops that Inductor calls as they are, without generating code for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._inductor import ir, lowering
from torch._inductor.fx_passes import reinplace
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from embedlab.compiler.builder import same, value

_library = torch.library.Library("embedlab", "FRAGMENT")


def define(name: str, signature: str, kernel: Any, fake: Any = lambda *_, **__: None) -> Any:
    _library.define(name + signature, tags=[torch.Tag.flexible_layout])
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"embedlab::{name}", fake, lib=_library)
    return getattr(torch.ops.embedlab, name).default


def out_of_place(name: str, write: Any, layout: torch.memory_format = torch.contiguous_format) -> Any:
    """An op that applies `write` to a copy of its first argument, in that layout.

    Where the argument is not needed afterwards, Inductor skips the copy, as it does for its own scatters.
    torch's auto_functionalized would do that too, but miscompiles a base with a storage offset.
    """
    rest = str(write._schema).partition(",")[2].rpartition(" -> ")[0]

    def copy(base: Tensor, *_: Any, **__: Any) -> Tensor:
        return base.clone(memory_format=layout)

    def write_copy(base: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        write(result := copy(base), *args, **kwargs)
        return result

    def write_only(*args: Any, **kwargs: Any) -> None:
        write(*args, **kwargs)

    functional = define(name, f"(Tensor base,{rest} -> Tensor", write_copy, copy)
    # The graph needs an op that returns its base, and the generated code one that returns nothing.
    in_graph = define(
        f"{name}_", f"(Tensor(a!) base,{rest} -> Tensor(a!)", write, lambda base, *_, **__: base
    )
    in_code = define(f"{name}_into", f"(Tensor(a!) base,{rest} -> ()", write_only)
    lowering.lowerings[in_graph] = _lowering(in_code)
    reinplace.inplaceable_ops[functional] = reinplace.InplaceableOp(in_graph, 0, _may_overwrite_base)
    return functional


def _lowering(op: Any) -> Callable[..., Any]:
    def lower(base: Any, *args: Any, **kwargs: Any) -> Any:
        stored = ir.TensorBox(ir.ExternKernel.realize_input(base))
        lowering.fallback_handler(op, add_to_fallback_set=False)(stored, *args, **kwargs)
        return stored

    return lower


def _may_overwrite_base(node: Node) -> bool:
    base, *others = (leaf for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, Node))
    return (
        same(value(base).stride(), value(node).stride())
        and all(reinplace.get_node_storage(other) != reinplace.get_node_storage(base) for other in others)
        and not lowering.fallback_node_due_to_unsupported_type(node)  # which would skip the lowering above
    )
