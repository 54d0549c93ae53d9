"""The shape and dtype of each primitive's result, for torch.compile, torch.export and the meta device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.library import register_fake

from embedlab._flags import ARGMAX, BAGS, LAST_OFFSET, SPARSE


def _bags(indices: Tensor, offsets: Tensor | None, flags: int) -> int:
    return indices.size(0) if offsets is None else offsets.size(0) - (1 if flags & LAST_OFFSET else 0)


def _dense_only(flags: int) -> None:
    if flags & SPARSE:
        raise NotImplementedError("embedlab's sparse gradients cannot be traced: they need real tensors")


@register_fake("embedlab::pool")
def _pool(
    table: Tensor,
    weights: Tensor | None,
    indices: Tensor,
    offsets: Tensor | None,
    clip: Tensor | None,
    padding: int,
    flags: int,
) -> Tensor:
    torch._check(table.dim() == 2, lambda: "'weight' must be 2-D")
    leading = (_bags(indices, offsets, flags),) if flags & BAGS else indices.shape
    return table.new_empty((*leading, table.size(1)))


@register_fake("embedlab::pool_max")
def _pool_max(
    table: Tensor, indices: Tensor, offsets: Tensor | None, clip: Tensor | None, padding: int, flags: int
) -> tuple[Tensor, Tensor]:
    bags, (rows, cols) = _bags(indices, offsets, flags), table.shape
    dtype = torch.int64 if rows > torch.iinfo(torch.int32).max else torch.int32
    return table.new_empty((bags, cols)), table.new_empty((bags if flags & ARGMAX else 0, cols), dtype=dtype)


@register_fake("embedlab::spread")
def _spread(
    grad: Tensor,
    weights: Tensor | None,
    indices: Tensor,
    offsets: Tensor | None,
    rows: int,
    padding: int,
    flags: int,
) -> Tensor:
    _dense_only(flags)
    return grad.new_empty((rows, grad.size(-1)))


@register_fake("embedlab::dot")
def _dot(table: Tensor, grad: Tensor, indices: Tensor, *_: object) -> Tensor:
    return table.new_empty(indices.shape)


@register_fake("embedlab::clip_factors")
def _clip_factors(table: Tensor, indices: Tensor, *_: object) -> Tensor:
    return table.new_empty(indices.shape, dtype=torch.promote_types(table.dtype, torch.float32))


@register_fake("embedlab::renorm_")
def _renorm(*_: object) -> None:
    return None


@register_fake("embedlab::gather")
def _gather(source: Tensor, dim: int, index: Tensor, flags: int) -> Tensor:
    return source.new_empty(index.shape)


@register_fake("embedlab::scatter")
def _scatter(grad: Tensor, dim: int, index: Tensor, size: Sequence[int], flags: int) -> Tensor:
    _dense_only(flags)
    return grad.new_empty(size)
