"""Reads the shapes in one of Inductor's graphs, and adds nodes to it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.operator_schemas import normalize_function

aten = torch.ops.aten

# The rest of a node's notes, such as its source line and whether it is checkpointed, pass to its replacement.
_OF_THE_VALUE = ("val", "tensor_meta", "eager_input_vals", "unbacked_bindings")


def value(node: Any) -> Any:
    """The fake tensor or symbolic number that a node computes."""
    return node.meta.get("val") if isinstance(node, Node) else node


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two shapes, are equal for all inputs. Asking adds no guard."""
    if isinstance(a, Sequence):
        return len(a) == len(b) and all(map(same, a, b))
    return statically_known_true(a == b)


def repeats_from(tensor: Any, axis: int) -> bool:
    """Whether its values are the same along this axis and all later ones."""
    layout = zip(tensor.shape[axis:], tensor.stride()[axis:], strict=True)
    return all(same(size, 1) or same(step, 0) for size, step in layout)


def arguments(node: Node) -> dict[str, Any]:
    """An op's arguments by name, with their defaults. Stock's `self` is `input`."""
    named = normalize_function(node.target, node.args, node.kwargs, normalize_to_only_use_kwargs=True)  # type: ignore[arg-type]
    assert named is not None
    return named.kwargs


class Builder:
    """Walks a graph in order. New nodes go before the current one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.numbers: dict[Any, Node] = {}  # the symbolic sizes computed so far

    def walk(self) -> Iterator[Node]:
        for node in list(self.graph.nodes):
            result = value(node)
            if isinstance(result, torch.SymInt):
                self.numbers.setdefault(result.node.expr, node)
            elif node.op == "call_function" and isinstance(result, torch.Tensor):
                self.current = node
                if result.device.type in ("cpu", "cuda") and result.layout == torch.strided:
                    yield node

    def call(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        fake_args, fake_kwargs = map_arg((args, kwargs), value)
        with value(self.current).fake_mode, enable_python_dispatcher():
            result = op(*fake_args, **fake_kwargs)
        with self.graph.inserting_before(self.current):
            node = self.graph.call_function(op, args, kwargs)
        node.meta = {key: note for key, note in self.current.meta.items() if key not in _OF_THE_VALUE}
        node.meta["val"] = result
        return node

    def replace(self, result: Node) -> None:
        self.current.replace_all_uses_with(result)
        self.graph.erase_node(self.current)

    def size(self, tensor: Node, axis: int) -> Node | int:
        size = value(tensor).size(axis)
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        return self.numbers.get(size.node.expr) or self.call(aten.sym_size.int, tensor, axis)

    def shape(self, tensor: Node) -> list[Node | int]:
        return [self.size(tensor, axis) for axis in range(value(tensor).dim())]

    def cast(self, tensor: Node, dtype: torch.dtype) -> Node:
        if value(tensor).dtype == dtype:
            return tensor
        return self.call(torch.ops.prims.convert_element_type.default, tensor, dtype)

    def full(self, shape: list[Node | int], fill: float, dtype: torch.dtype) -> Node:
        return self.call(aten.full.default, shape, fill, dtype=dtype, device=value(self.current).device)
