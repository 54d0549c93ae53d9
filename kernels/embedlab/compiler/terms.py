"""Reads a tensor that has a row for each edge as the small tensors from which it was gathered."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch._inductor.fx_utils import get_node_storage
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from embedlab.compiler.builder import Builder, repeats_from, same, value

aten = torch.ops.aten

_RESHAPES = (
    aten.alias.default,
    aten.clone.default,
    aten.view.default,
    aten._unsafe_view.default,
    aten.reshape.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
)


@dataclass(frozen=True)
class Index:
    """A row's number for each edge."""

    vector: Node
    wraps: bool = field(default=False, compare=False)  # a negative one counts from the end


@dataclass(frozen=True)
class Terms:
    """Edge e's row is weights[e] * values[senders[e]], and 0 in the columns where the two of `tie` differ."""

    values: Node | None  # None for ones
    dtype: torch.dtype  # of the product
    senders: Index | None = None  # None where `values` has a row for each edge
    weights: Node | None = None  # (edges, heads)
    tie: tuple["Terms", "Terms"] | None = None
    recast: bool = False  # whether stock converts the product to another dtype

    @property
    def is_gather(self) -> bool:
        return bool(self.senders and not self.weights and not self.tie)

    @property
    def is_stored(self) -> bool:
        """Whether nothing is known of it but the tensor itself."""
        return not (self.senders or self.weights or self.tie)


def _is_reshape(node: Node) -> bool:
    """Whether it keeps each edge's row, in the same order."""
    if node.target not in (*_RESHAPES, aten.expand.default):
        return False
    before, after = value(node.args[0]).shape, value(node).shape
    if node.target is aten.expand.default:
        return same(before, after)
    return bool(before and after) and same(before[0], after[0])


def _hint(size: Any) -> float:
    return (
        float("inf") if has_free_unbacked_symbols(size) else size if isinstance(size, int) else size.node.hint
    )


class Reader:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.vectors: dict[Node, Node] = {}
        writes: Any = builder.graph.find_nodes(op="call_function", target=aten.copy_.default)
        self.written = {get_node_storage(write.args[0]) for write in writes}  # the inputs that change

    def listed(self, index: Node, wraps: bool = False) -> Index | None:
        is_vector = value(index).dim() == 1 and value(index).dtype in (torch.int32, torch.int64)
        on_device = value(index).device == value(self.builder.current).device
        return Index(self._vector(index), wraps) if is_vector and on_device else None

    def subscript(self, indices: list[Node | None]) -> Index | None:
        return self.listed(indices[0], wraps=True) if len(indices) == 1 and indices[0] else None

    def expanded(self, table: Node, dim: int, index: Node) -> Index | None:
        """An elementwise index that names whole rows of `table`."""
        rank, picks = value(table).dim(), value(index)
        if not rank or dim % rank or picks.dim() != rank or not same(picks.shape[1:], value(table).shape[1:]):
            return None
        return Index(self._vector(index)) if repeats_from(picks, 1) else None

    def _vector(self, index: Any) -> Node:
        """The same node for all views of one index, so that they can be compared."""
        while _is_reshape(index) or (
            index.target is aten.expand.default
            and value(index.args[0]).dim() == value(index).dim()
            and same(value(index.args[0]).size(0), value(index).size(0))
        ):
            index = index.args[0]
        if index not in self.vectors:
            self.vectors[index] = self._leading(index, 1)
        return self.vectors[index]

    def _leading(self, tensor: Node, axes: int) -> Node:
        while value(tensor).dim() > axes:
            tensor = self.builder.call(aten.select.int, tensor, axes, 0)
        return tensor

    def read(self, node: Node) -> Terms:
        args: Any = node.args
        found = None
        if _is_reshape(node):
            found = self.read(args[0])
        elif node.target is torch.ops.prims.convert_element_type.default:
            found = self._converted(self.read(args[0]), value(node).dtype)
        elif node.target in (aten.mul.Tensor, aten.div.Tensor, aten.eq.Tensor):
            found = self._binary(node) if all(isinstance(value(arg), torch.Tensor) for arg in args) else None
        elif senders := self._gathered(node):
            found = Terms(args[0], value(node).dtype, senders)
        return found if found and not found.is_stored else Terms(node, value(node).dtype)

    def _gathered(self, node: Node) -> Index | None:
        args: Any = node.args
        if node.target not in (aten.index.Tensor, aten.embedding.default, aten.gather.default):
            return None
        # A backward may need the rows as they were gathered, and by then such a table has changed.
        if get_node_storage(args[0]) in self.written:
            return None
        if node.target is aten.index.Tensor:
            return self.subscript(args[1])
        if node.target is aten.embedding.default:
            return self.listed(args[1])
        return self.expanded(*args[:3])

    def is_small(self, terms: Terms) -> bool:
        """Whether work on the whole table costs no more than work on its gathered rows. It is a guess from
        the sizes being compiled for, and adds no guard."""
        assert terms.senders
        return _hint(value(terms.values).size(0)) <= _hint(value(terms.senders.vector).size(0))

    def _converted(self, terms: Terms, dtype: torch.dtype) -> Terms | None:
        if terms.is_gather and terms.values and self.is_small(terms):
            return Terms(self.builder.cast(terms.values, dtype), dtype, terms.senders)
        if not dtype.is_floating_point or not (terms.weights or terms.values is None):
            return None
        return replace(terms, dtype=torch.promote_types(terms.dtype, dtype), recast=bool(terms.weights))

    def _binary(self, node: Node) -> Terms | None:
        operands: Any = node.args
        whole = [same(value(operand).shape, value(node).shape) for operand in operands]
        if node.target is aten.mul.Tensor:
            for k in (0, 1):
                if whole[k] and (weights := self._weights(operands[1 - k], value(node))):
                    return self._weighted(operands[k], weights, value(node).dtype)
        if not all(whole):
            return None
        a, b = map(self.read, operands)
        if node.target is aten.eq.Tensor:
            comparable = a.senders and b.senders and not (a.tie or b.tie or (a.weights and b.weights))
            same_type = {value(operand).dtype for operand in operands} | {a.dtype, b.dtype} == {a.dtype}
            return (
                Terms(None, torch.bool, tie=(a, b))
                if comparable and same_type and not (a.recast or b.recast)
                else None
            )
        if node.target is aten.div.Tensor:  # a mean's backward
            alike = a.is_gather and b.is_gather and a.senders == b.senders
            if not (alike and same(value(a.values).shape, value(b.values).shape) and self.is_small(a)):
                return None
            return Terms(self.builder.call(aten.div.Tensor, a.values, b.values), value(node).dtype, a.senders)
        for mask, rows in ((a, b), (b, a)):
            if (
                mask.values is None
                and not mask.weights
                and rows.is_gather
                and rows.dtype == value(node).dtype
            ):
                return replace(rows, tie=mask.tie)
        return None

    def _weights(self, factor: Node, product: Any) -> Node | None:
        """`factor` as (edges, heads), if each of its values multiplies several columns."""
        given = value(factor)
        if given.dim() != product.dim() or given.dim() < 2 or not same(given.size(0), product.size(0)):
            return None
        axes = 1 if repeats_from(given, 1) else 2
        if not repeats_from(given, axes) or all(same(size, 1) for size in product.shape[axes:]):
            return None
        leading = self._leading(factor, axes)
        return leading if axes == 2 else self.builder.call(aten.unsqueeze.default, leading, 1)

    def _weighted(self, rows: Node, weights: Node, dtype: torch.dtype) -> Terms | None:
        terms = self.read(rows)
        if terms.weights:  # only the last product is fused
            terms = Terms(rows, value(rows).dtype)
        return replace(terms, weights=weights, dtype=dtype) if dtype.is_floating_point else None
