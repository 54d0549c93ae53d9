"""Turns a gather, an optional product with edge weights and a scatter into one of `aggregate`'s primitives.

The backward of such a layer is the same pattern with senders and receivers swapped, so one rule fuses both.
A maximum's backward also compares two gathers, and the weights' gradient is a dot product of two.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from embedlab._flags import FLAGS
from embedlab.compiler.builder import Builder, arguments, same, value
from embedlab.compiler.opaque import out_of_place
from embedlab.compiler.terms import Index, Reader, Terms

aten, ops = torch.ops.aten, torch.ops.embedlab

_REDUCE_INTO = out_of_place("reduce_edges_copy", ops.reduce_edges_.default)
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_REDUCE_FLAGS = {"sum": 0, "mean": FLAGS["Mean"], "amax": FLAGS["Greatest"], "amin": FLAGS["Least"]}


@dataclass(frozen=True)
class Scatter:
    """Any spelling of a reduction of whole rows along the first axis."""

    base: Node | None  # None for zeros
    receivers: Index | None
    source: Node
    reduce: str = "sum"
    include_self: bool = True


def _is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


def _fill(node: Node) -> Any:
    return node.args[1] if node.target is aten.full.default else None


def _is_zeros(base: Node | None) -> bool:
    return base is None or str(_fill(base)) in ("0", "0.0")  # and not -0.0


class Fusion:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.reader = Reader(builder)
        self.weighted: set[tuple[Index | None, Index]] = set()  # the edges of the sums that had weights
        self.wrapped: dict[tuple[Node, Any], Node] = {}

    def fuse(self, node: Node) -> Node | None:
        if value(node).dtype not in _DTYPES:
            return None
        if node.target is aten.sum.dim_IntList:
            return self._dot(node) if _is_backward(node) else None
        scatter = self._scatter(node)
        if not scatter or not scatter.receivers or scatter.reduce not in _REDUCE_FLAGS:
            return None
        edges = value(scatter.receivers.vector).size(0)
        if not same(value(scatter.source).shape, (edges, *value(node).shape[1:])):
            return None
        if not is_contiguous_or_false(value(node)):  # the primitives' results are
            return None
        if _fill(scatter.source) is not None:
            return self._count(node, scatter, scatter.receivers)
        return self._reduce(node, scatter, scatter.receivers)

    def _scatter(self, node: Node) -> Scatter | None:
        reader = self.reader
        if node.target is aten.embedding_dense_backward.default:
            grad, indices, _, padding, by_frequency = arguments(node).values()
            return None if padding != -1 or by_frequency else Scatter(None, reader.listed(indices), grad)
        if node.target is aten.index_put.default:
            base, indices, values, accumulate = arguments(node).values()
            return Scatter(base, reader.subscript(indices), values) if accumulate else None
        if node.target in (aten.index_add.default, aten.index_reduce.default):
            given = arguments(node)
            along_rows = value(node).dim() > 0 and given["dim"] % value(node).dim() == 0
            receivers = reader.listed(given["index"]) if along_rows and given.get("alpha", 1) == 1 else None
            source = given["source"]
        elif node.target in (aten.scatter_add.default, aten.scatter_reduce.two):
            given = arguments(node)
            receivers, source = reader.expanded(given["input"], given["dim"], given["index"]), given["src"]
        else:
            return None
        reduce, include_self = given.get("reduce", "sum"), given.get("include_self", True)
        return Scatter(given["input"], receivers, source, reduce, include_self)

    def _rows(self, node: Node, scatter: Scatter) -> Any:
        return self.builder.size(scatter.base, 0) if scatter.base else node.args[2]

    def _valid(self, index: Index | None, rows: Any) -> Node | None:
        """The index with none that is negative."""
        if not index or not index.wraps:
            return index.vector if index else None
        if (key := (index.vector, rows)) not in self.wrapped:
            call, vector = self.builder.call, self.builder.cast(index.vector, torch.int64)
            from_end = call(aten.add.Tensor, vector, rows)
            self.wrapped[key] = call(aten.where.self, call(aten.lt.Scalar, vector, 0), from_end, vector)
        return self.wrapped[key]

    def _count(self, node: Node, scatter: Scatter, receivers: Index) -> Node | None:
        """A sum of one constant, as in a mean's backward, is the same in every column."""
        builder, rank = self.builder, value(node).dim()
        if scatter.reduce != "sum" or not scatter.base or not _is_zeros(scatter.base) or rank == 1:
            return None
        shape = [builder.size(scatter.source, 0), *[1] * (rank - 1)]
        column = builder.full(shape, _fill(scatter.source), value(node).dtype)
        rows = self._rows(node, scatter)
        edges = None, None, self._valid(receivers, rows), None, None, None
        sums = builder.call(ops.sum_edges.default, column, *edges, rows, FLAGS["Fused"])
        expanded = builder.call(aten.expand.default, sums, builder.shape(scatter.base))
        return builder.call(aten.clone.default, expanded, memory_format=torch.contiguous_format)

    def _reduce(self, node: Node, scatter: Scatter, receivers: Index) -> Node | None:
        builder, terms = self.builder, self.reader.read(scatter.source)
        # With no gather to save, only a product that the user wrote before a scatter changes its bits.
        if terms.is_stored or (_is_backward(node) and not terms.senders and not terms.tie):
            return None
        dtype = torch.promote_types(terms.dtype, value(node).dtype)
        sums = scatter.reduce in ("sum", "mean")
        fresh = sums and _is_zeros(scatter.base) and not (scatter.reduce == "mean" and scatter.include_self)
        if not fresh and not self._can_write_in_place(scatter, terms, value(node).dtype):
            return None
        if not self._fits(terms, receivers, value(node).size(0), dtype):
            return None

        rows = self._rows(node, scatter)
        operands, flags = self._operands(terms, receivers, rows, dtype)
        flags |= _REDUCE_FLAGS[scatter.reduce]
        if terms.weights:
            self.weighted.add((terms.senders, receivers))
        if fresh:
            result = builder.call(ops.sum_edges.default, *operands.values(), rows, flags)
            if not same(value(result).shape, value(node).shape):
                result = builder.call(
                    aten.view.default, result, [rows, *builder.shape(scatter.base or scatter.source)[1:]]
                )
            return builder.cast(result, value(node).dtype)
        assert scatter.base
        flags |= FLAGS["IncludeSelf"] if scatter.include_self else 0
        return builder.call(_REDUCE_INTO, scatter.base, *operands.values(), flags)

    @staticmethod
    def _can_write_in_place(scatter: Scatter, terms: Terms, dtype: torch.dtype) -> bool:
        if torch.promote_types(terms.dtype, dtype) != dtype:
            return False
        if scatter.reduce in ("sum", "mean"):
            return scatter.reduce == "sum" and scatter.include_self
        # A maximum's backward compares it with the product, which Inductor may not round to 16 bits.
        return not terms.tie and not terms.recast and not (terms.weights and dtype.itemsize == 2)

    @staticmethod
    def _sides(terms: Terms, receivers: Index) -> tuple[Terms, Terms]:
        """A tie's rows of the senders, and of the receivers."""
        assert terms.tie
        a, b = terms.tie
        return (a, b) if b.senders == receivers else (b, a)

    def _fits(self, terms: Terms, receivers: Index, rows: Any, dtype: torch.dtype) -> bool:
        """Whether a kernel can take these terms, with no edge-sized or needlessly large copy."""
        if terms.values and value(terms.values).dtype != dtype:
            return bool(terms.senders) and not terms.tie and self.reader.is_small(terms)
        if not terms.tie:
            return True
        sent, received = self._sides(terms, receivers)
        scales = sent.weights or received.weights
        return (
            received.senders == receivers
            and same(value(received.values).size(0), rows)
            and all(value(part).dtype == dtype for part in (sent.values, received.values, scales) if part)
            and (not terms.weights or not scales or same(value(terms.weights).shape, value(scales).shape))
            and (not terms.values or terms.senders == sent.senders)
            and (not terms.values or same(value(terms.values).size(0), value(sent.values).size(0)))
        )

    def _operands(
        self, terms: Terms, receivers: Index, rows: Any, dtype: torch.dtype
    ) -> tuple[dict[str, Node | None], int]:
        """The leading arguments of sum_edges, and its flags."""
        builder, values, senders, flags = self.builder, terms.values, terms.senders, FLAGS["Fused"]
        ties: dict[str, Node | None] = dict.fromkeys(("sent", "received", "scales"))
        if terms.tie:
            sent, received = self._sides(terms, receivers)
            ties = {
                "sent": sent.values,
                "received": received.values,
                "scales": sent.weights or received.weights,
            }
            flags |= FLAGS["ScalesReceived"] if received.weights else 0
            if not values and sent.values:
                shape, senders = builder.shape(sent.values), sent.senders
                values = builder.call(aten.expand.default, builder.full([1, *shape[1:]], 1, dtype), shape)
        assert values
        edges = {
            "values": builder.cast(values, dtype),
            "weights": terms.weights and builder.cast(terms.weights, dtype),
            "senders": self._valid(senders, builder.size(values, 0)),
            "receivers": self._valid(receivers, rows),
        }
        return edges | ties, flags

    def _dot(self, node: Node) -> Node | None:
        """The gradient of the weights of a sum that was fused."""
        builder, dtype = self.builder, value(node).dtype
        if not (axes := _axes_of_weights(node)):
            return None
        product: Any = node.args[0]
        a, b = map(self.reader.read, product.args)
        for rows, grad in ((a, b), (b, a)):
            if not grad.senders or not grad.values or (rows.senders, grad.senders) not in self.weighted:
                continue
            if rows.weights or rows.tie or grad.weights or value(grad.values).dtype != dtype:
                continue
            heads = builder.size(product, 1) if axes == 2 else 1
            if any(
                side.weights and not same(value(side.weights).size(1), value(heads))
                for side in grad.tie or ()
            ):
                continue
            terms = Terms(rows.values, dtype, rows.senders, tie=grad.tie)
            if self._fits(terms, grad.senders, value(grad.values).size(0), dtype):
                operands, flags = self._operands(terms, grad.senders, builder.size(grad.values, 0), dtype)
                operands["weights"] = grad.values  # dot_edges takes it in that place
                dots = builder.call(ops.dot_edges.default, *operands.values(), heads, flags)
                shape = builder.shape(product)[:axes] + [1] * (value(node).dim() - axes)
                return builder.call(aten.view.default, dots, shape)
        return None


def _axes_of_weights(total: Node) -> int:
    """1 if it sums each row of a product of two tensors of one shape, 2 if each head, and otherwise 0."""
    given = arguments(total)
    product, shape = given["input"], value(given["input"]).shape
    if product.target is not aten.mul.Tensor or value(product).dtype != value(total).dtype or len(shape) < 2:
        return 0
    if not all(same(getattr(value(factor), "shape", ()), shape) for factor in product.args):
        return 0
    summed = {axis % len(shape) for axis in given["dim"] or range(len(shape))}
    kept = [
        axis for axis, size in enumerate(shape) if axis not in summed and (axis == 0 or not same(size, 1))
    ]
    return len(kept) if kept in ([0], [0, 1]) else 0
