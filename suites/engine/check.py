"""Is a result within the error bound of sequential summation?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from suites.catalog.problem import Expected, Results


@dataclass(frozen=True)
class Outcome:
    rel_error: float | None  # the largest error over the largest expected value
    fault: str | None = None


def check(results: Results, expected: Sequence[Expected], dtype: torch.dtype, strict: bool) -> Outcome:
    if len(results) != len(expected):
        return Outcome(None, f"returned {len(results)} results, not {len(expected)}")
    outcomes = [_check_one(got, want, dtype, strict) for got, want in zip(results, expected, strict=True)]
    errors = [outcome.rel_error for outcome in outcomes if outcome.rel_error is not None]
    fault = next((outcome.fault for outcome in outcomes if outcome.fault), None)
    return Outcome(max(errors) if len(errors) == len(outcomes) else None, fault)


def shape_of(want: Expected) -> tuple[int, ...]:
    return tuple(want.value.shape if want.shape is None else want.shape)


def _check_one(got: Tensor, want: Expected, dtype: torch.dtype, strict: bool) -> Outcome:
    if not isinstance(got, Tensor):
        return Outcome(None, f"returned a {type(got).__name__}, not a tensor")
    if tuple(got.shape) != shape_of(want):
        return Outcome(None, f"has shape {tuple(got.shape)}, not {shape_of(want)}")
    if got.is_floating_point() and got.dtype != dtype:
        return Outcome(None, f"has dtype {got.dtype}, not {dtype}")
    if not got.is_floating_point() and want.value.is_floating_point() and not _is_copy(want):
        return Outcome(None, f"has dtype {got.dtype}, not {dtype}")
    got = got.detach()
    # The entries of an uncoalesced gradient are its terms, each already rounded.
    roundings = want.roundings + (got.is_sparse and not got.is_coalesced())
    stored = _stored_rows(got, want)
    if stored is None:
        return Outcome(None, "is not zero where nothing was looked up")
    if _is_copy(want) and stored.dtype == want.value.dtype and stored.equal(want.value.to(stored.device)):
        return Outcome(0.0)
    return _compare(stored, want, dtype, torch.float32 if strict and dtype.itemsize < 4 else dtype, roundings)


def _is_copy(want: Expected) -> bool:
    return isinstance(want.terms, int) and want.terms == 0


def _stored_rows(got: Tensor, want: Expected) -> Tensor | None:
    """The part of `got` that `want.value` describes, or None if the rest is not zero."""
    if want.rows is None:
        return (got.double().to_dense() if got.is_sparse else got).reshape(want.value.shape)
    rows, width = want.rows.to(got.device), math.prod(want.value.shape[1:])
    if got.is_sparse and math.prod(got.shape[got.sparse_dim() :]) == width and len(rows):
        places = torch.zeros_like(got._indices()[0])
        for size, coordinates in zip(got.shape, got._indices(), strict=False):
            places = places * size + coordinates
        slots = torch.searchsorted(rows, places).clamp_(max=len(rows) - 1)
        values = got._values().reshape(-1, width).double()
        if values[rows[slots] != places].count_nonzero():
            return None
        return values.new_zeros(len(rows), width).index_add_(0, slots, values).view(want.value.shape)
    dense = (got.double().to_dense() if got.is_sparse else got).reshape(-1, width)
    stored = dense[rows]
    return stored.view(want.value.shape) if _nonzeros(stored) == _nonzeros(dense) else None


def _nonzeros(tensor: Tensor) -> int:
    # In blocks, since CUDA's count makes a temporary of 8 bytes an element.
    return sum(int(block.count_nonzero()) for block in tensor.reshape(-1).split(2**26))


def _compare(
    got: Tensor, want: Expected, dtype: torch.dtype, adds_in: torch.dtype, roundings: int
) -> Outcome:
    storage, unit = torch.finfo(dtype), torch.finfo(adds_in).eps / 2
    unit *= 2 if dtype == torch.float64 else 1  # the reference rounds as much as the result does
    magnitude = want.value.abs() if want.magnitude is None else want.magnitude
    parts = [torch.atleast_1d(torch.as_tensor(part)) for part in (got, want.value, magnitude, want.terms)]
    parts = [part.expand(parts[0].shape) for part in parts]
    step = max(1, (2**24 if got.is_cuda else 2**17) // max(1, math.prod(got.shape[1:])))
    worst, largest, outside = 0.0, 0.0, 0
    for start in range(0, len(parts[0]) if got.numel() else 0, step):
        result, value, size, terms = (part[start : start + step].to(got.device).double() for part in parts)
        error, scale = (result - value).abs_(), value.abs()
        top = float(error.max())
        if not math.isfinite(top):
            return Outcome(None, "holds NaN" if math.isnan(top) else "holds an infinity")
        worst, largest = max(worst, top), max(largest, float(scale.max()))
        if _is_copy(want):
            outside += int(error.count_nonzero())
            continue
        bound = (terms * unit).add_(roundings * storage.eps / 2).mul_(size).mul_(1 + storage.eps)
        bound.add_(scale, alpha=storage.eps / 2).add_(terms, alpha=storage.tiny * storage.eps)  # underflow
        outside += int((error > bound).count_nonzero())
    rel_error = worst / largest if largest else worst
    if outside:
        return Outcome(rel_error, f"is off by up to {worst:.3g}, past the bound in {outside:,} elements")
    return Outcome(rel_error)
