"""Oracles that use none of the ops under test: float64 one-hot products, and the summation order."""

import itertools

import numpy as np
import torch

F64, F32, F16, BF16 = FLOATS = torch.float64, torch.float32, torch.float16, torch.bfloat16
INDEX_DTYPES = torch.int32, torch.int64


def values(*shape, dtype=F32, seed=0):
    """Magnitudes spread over several binades, so that a sum depends on its order."""
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.standard_normal(shape) * 2.0 ** rng.integers(-4, 3, shape)).to(dtype)


def skewed(rows, *shape, seed=0, dtype=torch.int64):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.permutation(rows)[(rng.zipf(1.6, shape) - 1) % rows]).to(dtype)


def grad(out, wrt, upstream=None, **kwargs):
    upstream = torch.ones_like(out) if upstream is None else upstream
    return torch.autograd.grad(out, wrt, upstream, **kwargs)[0]


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    got, want = (t.detach().cpu().flatten().clone(memory_format=torch.contiguous_format) for t in (got, want))
    assert torch.equal(got.view(torch.uint8), want.view(torch.uint8))


# ---- float64, differentiable to any order


def _one_hot(index, rows):
    return (index.reshape(-1, 1) == torch.arange(rows)).double()


def rows_of(index, weight, padding_idx=None, scale_grad_by_freq=False):
    """The looked-up rows, flat. Padding and frequency act on the gradient alone."""
    hot, table = _one_hot(index, len(weight)), weight.double()
    scale = 1 / hot.sum(0).clamp(min=1) if scale_grad_by_freq else torch.ones(len(weight), dtype=F64)
    if padding_idx is not None:
        scale[padding_idx] = 0
    return hot @ (table.detach() + (table - table.detach()) * scale[:, None])


def embedding(index, weight, **options):
    return rows_of(index, weight, **options).view(*index.shape, weight.size(1))


def embedding_bag(index, weight, edges, mode, per_sample_weights=None, padding_idx=None, **options):
    rows = rows_of(index, weight, padding_idx, **options)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.double().reshape(-1, 1)
    kept = index.flatten() != (-1 if padding_idx is None else padding_idx % len(weight))
    bags = [rows[:0]]
    for begin, end in itertools.pairwise(edges):
        bag = rows[begin:end][kept[begin:end]]
        if mode == "max" and len(bag):
            tied = bag == bag.amax(0)
            bag = bag * (tied & (tied.cumsum(0) == 1))
        bags.append(bag.sum(0, keepdim=True) / (max(len(bag), 1) if mode == "mean" else 1))
    return torch.cat(bags)


def gather(source, dim, index):
    corner = source.double()[tuple(slice(None if a == dim else n) for a, n in enumerate(index.shape))]
    hot = index.unsqueeze(-1) == torch.arange(source.size(dim))
    return (corner.movedim(dim, -1).unsqueeze(dim) * hot).sum(-1)


# ---- bit-exact


def accumulators(tensor):
    return tensor.detach().cpu().to(F64 if tensor.dtype == F64 else F32).numpy()


def ordered_sum(terms, weights=None):
    """Chunks of 64 summed left to right, then their sums likewise. Weights need float32 terms."""
    while True:
        chunks = max(-(-len(terms) // 64), 1)
        sums = np.zeros((chunks, *terms.shape[1:]), terms.dtype)
        for place in range(min(64, len(terms))):
            column = terms[place::64]
            part = sums[: len(column)]
            part[...] = part + column if weights is None else _fma(weights[place::64, None], column, part)
        if chunks == 1:
            return sums[0]
        terms, weights = sums, None


def _fma(a, b, c):
    """A float32 fused multiply-add. Rounding the float64 sum to odd keeps the second rounding exact."""
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    back = total - product
    error = (product - (total - back)) + (c - back)
    inexact_and_even = (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total).astype(
        np.float32
    )


def ordered_scatter(terms, index, rows, weights=None, by_frequency=False):
    dtype, terms, index = terms.dtype, accumulators(terms), index.cpu().numpy().ravel()
    out = np.zeros((rows, terms.shape[1]), terms.dtype)
    order = np.argsort(index, kind="stable")
    named, starts = np.unique(index[order], return_index=True)
    for row, mine in zip(named, np.split(order, starts)[1:], strict=True):
        out[row] = ordered_sum(terms[mine], None if weights is None else weights[mine])
        if by_frequency:
            out[row] /= terms.dtype.type(len(mine))
    return torch.from_numpy(out).to(dtype)


def repeated(index, source, dim):
    """An index of slices as an index of `source`'s elements."""
    return index.reshape([-1 if axis == dim else 1 for axis in range(source.dim())]).expand(source.shape)


def ordered_add(base, dim, index, terms, alpha=1):
    """In float64, `alpha` must be a power of two: NumPy has no fused multiply-add."""
    coordinates = list(np.indices(index.shape))
    coordinates[dim] = index.cpu().numpy()
    places = np.ravel_multi_index(coordinates, base.shape).ravel()
    order = np.argsort(places, kind="stable")
    named, starts = np.unique(places[order], return_index=True)
    runs = np.split(accumulators(terms).ravel()[order], starts[1:])
    sums, out = np.array([ordered_sum(run) for run in runs]), accumulators(base).flatten()
    old = out[named]
    out[named] = old + alpha * sums if base.dtype == F64 else _fma(sums, np.float32(alpha), old)
    return torch.from_numpy(out).view(base.shape).to(base.dtype)
