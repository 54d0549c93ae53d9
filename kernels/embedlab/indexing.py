"""The ops that pick or add along any dimension. Each takes its stock counterpart's arguments."""

import torch
from torch import Tensor

from embedlab import _arguments as arguments
from embedlab import _tools
from embedlab._flags import SLICES
from embedlab._native import load_for

_ops = torch.ops.embedlab


@_tools.public
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices of `input` that `index` names along `dim`, as `torch.index_select`."""
    axis = arguments.check_slices("index_select", input, dim, index, out)
    if input.dim() == 0 and index.numel() != 1:
        raise RuntimeError(f"index_select(): Index to scalar can have only 1 value, got {index.numel()}")
    if input.dim() > 0 and input.size(axis) == 0 and index.numel() > 0:
        raise RuntimeError("index_select(): self indexing axis dim should be positive")
    load_for(input)
    result = _ops.gather.default(input, axis, _repeated(index, input, axis), SLICES)
    return arguments.into_out("index_select", result, out)


@_tools.public
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: complex = 1, out: Tensor | None = None
) -> Tensor:
    """`input` plus `alpha` times the slices of `source`, where `index` says, as `torch.index_add`."""
    arguments.check_tensor(source, "source")
    factor = alpha if isinstance(alpha, complex) else arguments.real(alpha, "alpha")
    axis = arguments.check_slices("index_add", input, dim, index, out)
    arguments.check_source("index_add", input, source)
    slices = source.size(axis) if axis < source.dim() else 1
    if index.numel() != slices:
        raise RuntimeError(
            f"index_add(): Number of indices ({index.numel()}) should be equal to source.size(dim), {slices}"
        )
    positions = _repeated(index, input, axis) if input.dim() == source.dim() else None
    if positions is None or positions.shape != source.shape:
        raise RuntimeError(
            "index_add(): source tensor shape must match self tensor shape, excluding the specified "
            f"dimension. Got input.shape = {list(input.shape)} and source.shape = {list(source.shape)}"
        )
    if isinstance(factor, complex):
        if factor.imag and not input.is_complex():
            raise RuntimeError(f"index_add(): alpha is {alpha}, but input is not complex")
        if input.is_complex() and factor.imag:
            torch.scalar_tensor(factor, dtype=input.dtype, device="cpu")  # raises, as stock, if it overflows
        source, factor = (source * factor, 1.0) if factor.imag else (source, factor.real)
    return _add("index_add", input, source, axis, positions, factor, SLICES, out)


@_tools.public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input` plus the elements of `src`, where `index` says along `dim`, as `torch.scatter_add`."""
    arguments.check_tensor(src, "src")
    axis = arguments.check_indexed(input, dim, index, out)
    arguments.check_source("scatter_add", input, src)
    if index.numel() == 0:  # stock then checks neither its dtype nor its shape
        return _add("scatter_add", input, src.flatten()[:0].view(index.shape), axis, index, 1.0, 0, out)
    arguments.check_index_dtype("scatter_add", index)
    extents, available = index.shape or (1,), src.shape or (1,)
    if len(extents) != len(available):
        raise RuntimeError("Index tensor must have the same number of dimensions as src tensor")
    if any([wanted > held for wanted, held in zip(extents, available, strict=True)]):  # noqa: C419 (for Dynamo)
        raise RuntimeError(f"Expected index {list(index.shape)} to be no larger than src {list(src.shape)}")
    if src.shape != index.shape:
        src = src.reshape(available)[tuple(slice(extent) for extent in extents)].reshape(index.shape)
    return _add("scatter_add", input, src, axis, index, 1.0, 0, out)


def _repeated(index: Tensor, input: Tensor, axis: int) -> Tensor:
    """An index of slices as an elementwise one. The kernels see its strides, and still move whole rows."""
    shape = [-1 if each == axis else size for each, size in enumerate(input.shape)]
    along = [index.numel() if each == axis else 1 for each in range(input.dim())]
    return index.reshape(along).expand(shape)


def _add(
    name: str,
    input: Tensor,
    terms: Tensor,
    axis: int,
    index: Tensor,
    alpha: float,
    flags: int,
    out: Tensor | None,
) -> Tensor:
    load_for(input)
    if (
        out is not input
        or not _tools.is_plain_eager()
        or _tools.is_functionalizing(input)
        or input.is_conj()
        or input.is_neg()
    ):
        return arguments.into_out(name, _ops.add_at.default(input, terms, axis, index, alpha, flags), out)
    arguments.check_no_history(name, input, terms)
    _ops.add_at_.default(input, terms, axis, index, alpha, flags)
    return input
