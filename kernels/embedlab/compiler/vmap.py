"""torch.vmap rules. Each sample keeps its own bounds, padding row and frequencies, exactly as in a loop."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import register_vmap

from embedlab._flags import FLAGS

_ops = torch.ops.embedlab
Dims = Sequence[int | None]


def _samples(size: int, dims: Dims, args: Sequence[Any]) -> list[list[Any]]:
    columns = [a.unbind(d) if isinstance(d, int) else [a] * size for a, d in zip(args, dims, strict=True)]
    return [list(sample) for sample in zip(*columns, strict=True)]


def _loop(op: Callable[..., Any], info: Any, dims: Dims, *args: Any) -> tuple[Any, Any]:
    if dims[0] is not None:  # the samples' gradients will be stacked
        args = (*args[:-1], _dense(args[-1]))
    if info.batch_size == 0:
        return _empty_batch(op, dims, args)
    results = [op(*sample) for sample in _samples(info.batch_size, dims, args)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), (0,) * len(results[0])


def _empty_batch(op: Callable[..., Any], dims: Dims, args: Sequence[Any]) -> tuple[Any, Any]:
    # A sum over no samples is a sample of zeros with the right shape, and it stays in the autograd graph.
    zeros = [a.sum(d, dtype=a.dtype) if isinstance(d, int) else a for a, d in zip(args, dims, strict=True)]
    result = op(*zeros)
    if isinstance(result, Tensor):
        return result[None][:0], 0
    return tuple(part[None][:0] for part in result), (0,) * len(result)


def _dense(flags: int) -> int:
    return flags & ~(FLAGS["Sparse"] | FLAGS["Coalesce"])  # torch cannot batch a sparse tensor


def _batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """With the batch as axis 0, and at least one axis after it."""
    moved = tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
    return moved[:, None] if moved.dim() == 1 else moved


def _shape(tensor: Tensor, dim: int | None) -> list[int]:
    return [size for axis, size in enumerate(tensor.shape) if axis != dim]


def _after_batch(dim: int, rank: int) -> int:
    torch.empty([0] * max(rank, 1), device="meta").size(dim)  # raises stock's error if it is out of range
    return dim % max(rank, 1) + 1


@register_vmap("embedlab::pool")
def _pool(info: Any, dims: Dims, *args: Any) -> tuple[Tensor, int | None]:
    table_dim, _, index_dim, _, clip_dim, *_ = dims
    one_lookup = (
        not args[-1] & (FLAGS["Bags"] | FLAGS["Frequency"] | FLAGS["GradFrequency"]) and table_dim is None
    )
    if one_lookup and index_dim is not None and (args[4] is None or clip_dim == index_dim):
        return _ops.pool(*args), index_dim
    return _loop(_ops.pool, info, dims, *args)


@register_vmap("embedlab::spread")
def _spread(info: Any, dims: Dims, *args: Any) -> tuple[Tensor, int]:
    return _loop(_ops.spread, info, dims, *args[:-1], _dense(args[-1]))


@register_vmap("embedlab::gather")
def _gather(info: Any, dims: Dims, source: Tensor, dim: int, index: Tensor, flags: int) -> tuple[Tensor, int]:
    size, axis = info.batch_size, _after_batch(dim, len(_shape(source, dims[0])))
    out = _ops.gather.default(
        _batch_first(source, dims[0], size), axis, _batch_first(index, dims[2], size), _dense(flags)
    )
    return out.view(size, *_shape(index, dims[2])), 0


@register_vmap("embedlab::scatter")
def _scatter(
    info: Any, dims: Dims, grad: Tensor, dim: int, index: Tensor, shape: Sequence[int], flags: int
) -> tuple[Tensor, int]:
    size, axis = info.batch_size, _after_batch(dim, len(shape))
    grad, index = _batch_first(grad, dims[0], size), _batch_first(index, dims[2], size)
    return _ops.scatter(grad, axis, index, [size, *(shape or [1])], _dense(flags)).view(size, *shape), 0


@register_vmap("embedlab::add_at")
def _add_at(
    info: Any, dims: Dims, base: Tensor, terms: Tensor, dim: int, index: Tensor, alpha: float, flags: int
) -> tuple[Tensor, int]:
    size, shape = info.batch_size, _shape(base, dims[0])
    base, terms, index = (_batch_first(t, dims[k], size) for t, k in ((base, 0), (terms, 1), (index, 3)))
    return _ops.add_at(base, terms, _after_batch(dim, len(shape)), index, alpha, flags).view(size, *shape), 0


@register_vmap("embedlab::renorm_")
def _renorm(info: Any, dims: Dims, *args: Any) -> tuple[None, None]:
    samples = _samples(info.batch_size, dims, args)
    # A bad sample must be refused before an earlier one has changed its table. No columns means no work.
    for table, *rest in samples:
        _ops.renorm_(table.new_empty((table.size(0), 0)), *rest)
    for sample in samples:
        _ops.renorm_(*sample)
    return None, None


for _name in ("pool_max", "dot", "clip_factors", "interleave", "sum_edges", "dot_edges", "max_edges"):
    register_vmap(f"embedlab::{_name}", functools.partial(_loop, getattr(_ops, _name)))
