"""Is a result within the error bound of sequential summation, and is it near the answer?

The bound grows with the number of terms, and for a long sum it exceeds the answer itself. So a result must
also keep about half of its dtype's digits, or it is `far`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from suites.catalog.problem import Expected, Results

_MOST_OFF = 0.05  # half of bfloat16's digits would allow 6%
_SPREAD = 4  # a sum that ends near zero has still been rounded at up to this many times its usual size


@dataclass(frozen=True)
class Outcome:
    rel_error: float | None  # the largest error over the largest expected value
    fault: str | None = None
    far: bool = False  # within the bound, but no use as the answer


def check(results: Results, expected: Sequence[Expected], dtype: torch.dtype, strict: bool) -> Outcome:
    if len(results) != len(expected):
        return Outcome(None, f"returned {len(results)} results, not {len(expected)}")
    outcomes = [_check_one(got, want, dtype, strict) for got, want in zip(results, expected, strict=True)]
    errors = [outcome.rel_error for outcome in outcomes if outcome.rel_error is not None]
    fault = next((outcome.fault for outcome in outcomes if outcome.fault), None)
    far = any(outcome.far for outcome in outcomes)
    return Outcome(max(errors) if len(errors) == len(outcomes) else None, fault, far)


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
    near = min(math.sqrt(storage.eps / 2), _MOST_OFF) if want.scale is None else _MOST_OFF
    worst, largest, widest, outside, strays = 0.0, 0.0, 0.0, 0, 0
    for result, value, magnitude, terms, usual in _blocks(got, want):
        error, size = (result - value).abs_(), value.abs()
        top = float(error.max())
        if not math.isfinite(top):
            return Outcome(None, "holds NaN" if math.isnan(top) else "holds an infinity")
        worst, largest = max(worst, top), max(largest, float(size.max()))
        if _is_copy(want):
            outside += int(error.count_nonzero())
            continue
        underflow = terms * (storage.tiny * storage.eps)
        bound = (terms * unit + roundings * storage.eps / 2) * (1 + storage.eps) * magnitude
        bound.add_(size, alpha=storage.eps / 2).add_(underflow)
        # Terms of one sign can stall, but they cannot vanish or change sign.
        vanished = (result * value <= 0) & (size >= magnitude) & (size > terms * storage.tiny)
        outside += int(((error > bound) | vanished).count_nonzero())
        error.sub_(underflow)
        strays += int((error > size.add_(usual, alpha=_SPREAD).mul_(_MOST_OFF)).count_nonzero())
        widest = max(widest, float(usual.max()), float(underflow.max()) / near)
    rel_error = worst / largest if largest else worst
    if outside:
        return Outcome(rel_error, f"is off by up to {worst:.3g}, past the bound in {outside:,} elements")
    return Outcome(rel_error, far=strays > 0 or worst > near * max(largest, widest))


def _blocks(got: Tensor, want: Expected) -> Iterator[tuple[Tensor, ...]]:
    """The result, and the answer's value, magnitude, terms and usual size, some rows at a time in float64."""
    got = torch.atleast_1d(got)
    step = max(1, (2**24 if got.is_cuda else 2**17) // max(1, math.prod(got.shape[1:])))

    def block(part: Tensor | float, start: int) -> Tensor:
        whole = torch.as_tensor(part)
        if whole.dim() == got.dim() and len(whole) > 1:  # else it broadcasts
            whole = whole[start : start + step]
        return whole.to(got.device).double()

    for start in range(0, len(got) if got.numel() else 0, step):
        result, value, terms = (block(part, start) for part in (got, want.value, want.terms))
        value = value.expand_as(result)
        magnitude = value.abs() if want.magnitude is None else block(want.magnitude, start).expand_as(result)
        usual = magnitude / terms.clamp(min=1).sqrt() if want.scale is None else block(want.scale, start)
        yield result, value, magnitude, terms, usual
