"""Inputs built from a seed's integer bits, so that every machine gets the same ones."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from suites.model.cases import Lookups, Workload
from suites.model.measurement import Row

_PERIOD = 1_048_573  # prime, so that repeating the block lines up no two nearby rows of any width
_EXACT_RANKS = 65_536  # beyond this rank, Zipf's sum is as good as its integral


def bits(count: int, seed: str) -> np.ndarray:
    return np.random.PCG64(zlib.crc32(seed.encode())).random_raw(count)


def uniform(count: int, seed: str) -> np.ndarray:
    """Exact multiples of 2^-53 in [0, 1)."""
    return (bits(count, seed) >> np.uint64(11)) * 2.0**-53


def below(bound: int, count: int, seed: str) -> np.ndarray:
    return (bits(count, seed) % np.uint64(bound)).astype(np.int64)


def values(shape: Sequence[int], dtype: str, device: torch.device | str, seed: str) -> Tensor:
    """Numbers in (-1, 1) with full mantissas and mixed exponents, whose sum depends on its order."""
    out = torch.empty(tuple(shape), dtype=getattr(torch, dtype), device=device)
    flat = out.view(-1)
    block = rounded(_block(min(len(flat), _PERIOD), seed), out.dtype).to(device)
    whole, rest = divmod(len(flat), _PERIOD)
    if whole:
        flat[: whole * _PERIOD].view(whole, _PERIOD).copy_(block)
    flat[whole * _PERIOD :] = block[:rest]
    return out


def rounded(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """Reaches 16 bits by way of float32. Only some versions of torch do that by themselves."""
    return (exact.float() if dtype.itemsize == 2 else exact).to(dtype)


@lru_cache(maxsize=6)
def _block(count: int, seed: str) -> Tensor:
    raw = bits(count, seed).view(np.int64)
    return torch.from_numpy(np.ldexp((raw >> 10).astype(np.float64), -53 - (raw & 3).astype(np.int32)))


def draw(load: Workload, count: int, rows: int, seed: str) -> np.ndarray:
    """`count` indices below `rows`, with the workload's skew."""
    support = min(load.support or rows, rows)
    if load.zipf:
        ranks = _zipf_ranks(uniform(count, seed), support, load.zipf)
    elif load.distinct:
        ranks = np.argsort(bits(support, seed), kind="stable")[:count]
    else:
        ranks = below(support, count, seed)
    if load.hot_share:
        ranks[uniform(count, f"{seed} hot") < load.hot_share] = 0
    # A stride coprime to `rows` is a permutation that keeps the popular rows apart in memory.
    stride = min(int(rows * 0.618), 2**62 // rows) or 1
    while math.gcd(stride, rows) != 1:
        stride += 1
    return (ranks * stride + rows // 2) % rows


def _zipf_ranks(quantiles: np.ndarray, support: int, exponent: float) -> np.ndarray:
    exact = min(support, _EXACT_RANKS)
    # Rounding to float32 hides the last bit of `pow`, which differs between maths libraries.
    head = np.cumsum((np.arange(1.0, exact + 1) ** -exponent).astype(np.float32), dtype=np.float64)
    power = (1 - exponent) or 1e-6
    start = (exact + 0.5) ** power
    mass = quantiles * (head[-1] + ((support + 0.5) ** power - start) / power)
    ranks = np.searchsorted(head, mass, side="right")
    tail = ranks >= exact
    ranks[tail] = ((mass[tail] - head[-1]) * power + start) ** (1 / power) - 0.5
    return np.minimum(ranks, support - 1).astype(np.int64)


def routes(load: Workload, experts: int, seed: str) -> np.ndarray:
    """For each row, a token, its `lookups / rows` different experts. Some experts are more popular."""
    noise = (bits(load.rows * experts, seed) >> np.uint64(40)).astype(np.int64).reshape(load.rows, experts)
    scores = noise * (8 * experts + np.arange(experts))
    return np.argsort(-scores, axis=1, kind="stable")[:, : load.lookups // load.rows]


def steps(load: Workload) -> Iterator[list[tuple[Lookups, ...]]]:
    """A workload's steps. Each is its successive calls, and each call has a batch for each table."""
    tables = [lookups(table, f"table {n} indices") for n, table in enumerate(load.tables)] or [lookups(load)]
    calls = zip(*tables, strict=False)
    while len(step := list(islice(calls, load.calls))) == load.calls:
        yield step


def lookups(load: Workload, seed: str = "indices") -> Iterator[Lookups]:
    """One table's batches: its own, successive windows of its trace, or fresh draws without end."""
    count, trace = load.lookups, load.trace
    if load.batches:
        yield from load.batches
        return
    if trace is None:
        offsets = _offsets(load)
        for batch in range(2**31):
            yield Lookups(draw(load, count, load.rows, f"{seed} {batch}"), offsets)
        return
    for start in range(0, len(trace.indices) - count + 1, count):
        window = slice(start, start + count)
        if trace.offsets is None:
            offsets = _offsets(load)
        else:
            stop = start + count + (start + count == len(trace.indices))  # keeps empty bags at the very end
            offsets = trace.offsets[(trace.offsets >= start) & (trace.offsets < stop)] - start
            if not len(offsets) or offsets[0]:  # the window opens inside a bag
                offsets = np.concatenate([[0], offsets])
        weights = None if trace.weights is None else trace.weights[window]
        yield Lookups(trace.indices[window].astype(np.int64), offsets.astype(np.int64), weights)


def _offsets(load: Workload) -> np.ndarray:
    offsets = np.arange(0, load.lookups, load.bag_size)
    if load.ragged:  # random cuts give geometric sizes, with some empty bags and some long ones
        offsets[1:] = np.sort(below(load.lookups, len(offsets) - 1, "bags"))
    return offsets


def index_tensor(array: np.ndarray, index_dtype: str, device: torch.device | str) -> Tensor:
    return torch.tensor(array, dtype=getattr(torch, index_dtype), device=device)


def skew_columns(indices: np.ndarray) -> Row:
    if indices.max() < 8 * indices.size:
        counts = np.bincount(indices.ravel())
    else:
        counts = np.unique(indices, return_counts=True)[1]
    return {"distinct_rows": int((counts > 0).sum()), "hottest_share": float(counts.max() / indices.size)}


def edges(load: Workload) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Senders and receivers. Both have the workload's skew, and are paired at random."""
    for number, batch in enumerate(lookups(load)):
        senders = batch.indices
        yield senders, senders[np.argsort(bits(len(senders), f"edges {number}"), kind="stable")]
