"""The shape and dtype of each primitive's result, for torch.compile, torch.export and the meta device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import register_fake

from embedlab._flags import FLAGS


def _rule(name: str) -> Callable[[Callable[..., Any]], Any]:
    def register(rule: Callable[..., Any]) -> Any:
        # One meta argument is enough to land here, and a real result would then be uninitialised memory.
        # The result lies where the first argument does, so a meta table may take real indices, as in stock.
        def checked(*args: Any) -> Any:
            devices = [str(arg.device) for arg in args if isinstance(arg, Tensor)]
            if len(set(devices)) > 1 and devices[0] != "meta":
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but input, weight and the other "
                    f"arguments are spread over {' and '.join(sorted(set(devices)))}"
                )
            return rule(*args)

        return register_fake(f"embedlab::{name}", checked)

    return register


def _bags(indices: Tensor, offsets: Tensor | None, flags: int) -> int:
    return indices.size(0) if offsets is None else offsets.size(0) - (1 if flags & FLAGS["LastOffset"] else 0)


def _row_dtype(rows: int) -> torch.dtype:
    return torch.int64 if rows > torch.iinfo(torch.int32).max else torch.int32


def _dense_only(flags: int) -> None:
    if flags & FLAGS["Sparse"]:
        raise NotImplementedError("embedlab's sparse gradients cannot be traced: they need real tensors")


@_rule("pool")
def _pool(table: Tensor, _: object, indices: Tensor, offsets: Tensor | None, *rest: Any) -> Tensor:
    flags = rest[-1]
    leading = (_bags(indices, offsets, flags),) if flags & FLAGS["Bags"] else indices.shape
    return table.new_empty((*leading, table.size(1)))


@_rule("pool_max")
def _pool_max(
    table: Tensor, indices: Tensor, offsets: Tensor | None, clip: Tensor | None, padding: int, flags: int
) -> tuple[Tensor, Tensor]:
    bags, (rows, cols) = _bags(indices, offsets, flags), table.shape
    argmax = table.new_empty((bags if flags & FLAGS["Argmax"] else 0, cols), dtype=_row_dtype(rows))
    return table.new_empty((bags, cols)), argmax


@_rule("spread")
def _spread(grad: Tensor, *rest: Any) -> Tensor:
    *_, rows, _, flags = rest
    _dense_only(flags)
    return grad.new_empty((rows, grad.size(-1)))


@_rule("dot")
def _dot(table: Tensor, grad: Tensor, indices: Tensor, *_: object) -> Tensor:
    return table.new_empty(indices.shape)


@_rule("clip_factors")
def _clip_factors(table: Tensor, indices: Tensor, *_: object) -> Tensor:
    return table.new_empty(indices.shape, dtype=torch.promote_types(table.dtype, torch.float32))


def _in_place(*_: object) -> None:
    return None


_rule("renorm_")(_in_place)
_rule("add_at_")(_in_place)
_rule("reduce_edges_")(_in_place)


def _per_receiver(values: Tensor, *rest: Any) -> Tensor:
    return values.new_empty((rest[-2], *values.shape[1:]))


_rule("sum_edges")(_per_receiver)
_rule("max_edges")(_per_receiver)


@_rule("dot_edges")
def _dot_edges(values: Tensor, grad: Tensor, senders: Tensor | None, receivers: Tensor, *rest: Any) -> Tensor:
    return values.new_empty((receivers.size(0), rest[-2]))


@_rule("add_at")
def _add_at(base: Tensor, *_: object) -> Tensor:
    return base.new_empty(base.shape)


@_rule("interleave")
def _interleave(
    starts: Tensor, indices: Tensor, offsets: Tensor, rows: int, flags: int
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        starts.new_empty(indices.shape, dtype=_row_dtype(rows)),
        starts.new_empty(offsets.size(0) - 1, dtype=offsets.dtype),
        starts.new_empty(indices.shape if flags & FLAGS["Sources"] else 0),
    )


@_rule("gather")
def _gather(source: Tensor, dim: int, index: Tensor, flags: int) -> Tensor:
    return source.new_empty(index.shape)


@_rule("scatter")
def _scatter(grad: Tensor, dim: int, index: Tensor, size: Sequence[int], flags: int) -> Tensor:
    _dense_only(flags)
    return grad.new_empty(size)
