"""What a diagnosis counts as a lookup: all that embedlab.enable() serves, whether a suite races it or not."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from suites.inputs import watching
from suites.inputs.watching import Lookup

# The dispatcher's names, without their underscores at either end.
_SUMS = {
    *("embedding_dense_backward", "embedding_bag", "embedding_bag_forward_only", "embedding_bag_backward"),
    *("embedding_bag_dense_backward", "embedding_bag_per_sample_weights_backward"),
    *("index_add", "index_put", "index_put_impl", "index_reduce", "put", "scatter_add", "scatter_reduce"),
}
_COPIES = {
    "embedding",
    "embedding_renorm",
    "gather",
    "index",
    "index_copy",
    "index_select",
    "scatter",
    "take",
}


def is_sum(op: torch._ops.OpOverload) -> bool:
    return op.namespace == "aten" and op.overloadpacket.__name__.strip("_") in _SUMS


def is_lookup(op: torch._ops.OpOverload) -> bool:
    copies = op.namespace == "aten" and op.overloadpacket.__name__.strip("_") in _COPIES
    return copies or is_sum(op) or op.namespace == "embedlab"


def recognise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Lookup | None:
    """The lookup that this torch function makes, if it makes one on floating-point values."""
    if raced := watching.recognise(function, args, kwargs):
        return raced
    ours = isinstance(function, torch._ops.OpOverload) and str(function) == "embedlab.aggregate.front"
    return watching.described(_aggregate if ours else _UNRACED.get(function), ours, args, kwargs)


def _aggregate(x: Tensor, senders: Tensor, *_: Any) -> Lookup:
    return Lookup("aggregate", x, senders)


def _along(op: str, input: Tensor, dim: int, index: Tensor, *rest: Any, **named: Any) -> Lookup | None:
    terms = rest[0] if rest else named.get("src", named.get("source"))
    return Lookup(op, input, index, terms=terms) if isinstance(terms, Tensor) else None


def _take(input: Tensor, index: Tensor, **_: Any) -> Lookup:
    return Lookup("take", input, index)


def _put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Lookup:
    return Lookup("put", input, index, terms=source)


def _subscript(input: Tensor, key: Any, values: Any = None) -> Lookup | None:
    tensors = [part for part in (key if isinstance(key, tuple | list) else [key]) if isinstance(part, Tensor)]
    if not all(part.dtype in (torch.int32, torch.int64) for part in tensors) or not any(
        map(Tensor.dim, tensors)
    ):
        return None
    if values is None:
        return Lookup("index", input, tensors[0])
    return Lookup("index_put", input, tensors[0], terms=values) if isinstance(values, Tensor) else None


_UNRACED: dict[Any, watching.Describe] = {
    Tensor.__getitem__: _subscript,
    Tensor.__setitem__: _subscript,
    **watching.spellings(
        {
            "take": _take,
            "put": _put,
            "index_put": lambda input, indices, values, accumulate=False: _subscript(input, indices, values),
            **{op: partial(_along, op) for op in ("scatter", "scatter_reduce", "index_copy", "index_reduce")},
        }
    ),
}
