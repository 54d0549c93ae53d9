"""Checks the ops' arguments. Errors have stock's types and key phrases, and name the argument."""

import numbers
import operator
from typing import Any

import torch
from torch import Tensor

from embedlab._flags import ACCUMULATE, ATOMIC, COALESCE, SPARSE
from embedlab._tools import WAY_OUT

_INDEX_DTYPES = torch.int32, torch.int64


def check_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"argument '{name}' must be Tensor, not {type(value).__name__}")
    if kind := unsupported_kind(value):
        raise NotImplementedError(f"argument '{name}' must be a dense tensor, not {kind}. {WAY_OUT}")


def unsupported_kind(tensor: Tensor) -> str | None:
    if tensor.layout != torch.strided:
        return f"one of layout {tensor.layout}"
    if tensor.is_nested:
        return "a nested one"
    return "a quantized one" if tensor.is_quantized else None


def check_indexed(input: Tensor, dim: int, index: Tensor, out: Tensor | None) -> int:
    """Checks the types of an op that works along `dim`, and returns that axis counted from 0."""
    check_tensor(input, "input")
    check_tensor(index, "index")
    if out is not None:
        check_tensor(out, "out")
    return axis(integer(dim, "dim"), input.dim())


def axis(dim: int, rank: int) -> int:
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})"
        )
    return dim % rank


def check_index_dtype(op: str, index: Tensor) -> None:
    if index.dtype not in _INDEX_DTYPES:
        raise RuntimeError(f"{op}(): Expected dtype int32/int64 for index, but got {index.dtype}")


def check_slices(op: str, input: Tensor, dim: int, index: Tensor, out: Tensor | None) -> int:
    along = check_indexed(input, dim, index, out)
    if index.dim() > 1:
        raise IndexError(f"{op}(): Index is supposed to be a vector, but has shape {list(index.shape)}")
    check_index_dtype(op, index)
    return along


def check_source(op: str, input: Tensor, source: Tensor) -> None:
    if source.dtype != input.dtype:
        raise RuntimeError(
            f"{op}(): input ({input.dtype}) and source ({source.dtype}) must have the same scalar type"
        )
    if not (input.is_floating_point() or input.is_complex()):
        raise NotImplementedError(
            f"embedlab.{op} adds floating-point values, not {input.dtype}. "
            f"Use torch.{op}: an integer sum is the same in any order."
        )


def check_no_history(op: str, *tensors: Tensor) -> None:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError(
            f"{op}(): functions with out=... arguments don't support automatic differentiation"
        )


def into_out(op: str, result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if out.dtype != result.dtype or out.device != result.device:
        raise RuntimeError(f"Expected out tensor to have dtype {result.dtype} and device {result.device}")
    check_no_history(op, result, out)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"argument '{name}' must be int, not {type(value).__name__}")
    try:
        number = value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise TypeError(f"argument '{name}' must be int, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"argument '{name}' does not fit in 64 bits: {number}")
    return number


def real(value: Any, name: str) -> float:
    if not isinstance(value, int | float | numbers.Real) and not (
        isinstance(value, Tensor) and value.dim() == 0
    ):
        raise TypeError(f"argument '{name}' must be float, not {type(value).__name__}")
    return float(value)


def switch(value: object, name: str) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, Tensor) or not (isinstance(value, int) or type(value).__module__ == "numpy"):
        raise TypeError(f"argument '{name}' must be bool, not {type(value).__name__}")
    return bool(value)


def gradient_flags(
    algorithm: str, sparse: bool, coalesce: bool, accumulate: bool, sparse_name: str = "sparse"
) -> int:
    """The flags that choose the gradient's algorithm and layout."""
    if sparse is coalesce is accumulate is False and algorithm == "sorted":  # a small call feels every check
        return 0
    if algorithm not in ("sorted", "index_add"):
        raise ValueError(f"algorithm has to be 'sorted' or 'index_add', not {algorithm!r}")
    flags = (ATOMIC if algorithm == "index_add" else 0) | (SPARSE if switch(sparse, sparse_name) else 0)
    if switch(coalesce, "coalesce"):
        if flags != SPARSE:
            raise ValueError(f"coalesce=True needs {sparse_name}=True and algorithm='sorted'")
        flags |= COALESCE
    if switch(accumulate, "accumulate"):
        if flags:
            raise ValueError(f"accumulate=True needs {sparse_name}=False and algorithm='sorted'")
        flags |= ACCUMULATE
    return flags


def padding_row(padding_idx: int, weight: Tensor, error: type[Exception]) -> int:
    index, rows = integer(padding_idx, "padding_idx"), weight.size(0)
    if not -rows <= index < rows:
        raise error(
            f"padding_idx must be within the number of embeddings, {-rows} through {rows - 1}, "
            f"but got {index} (Padding_idx must be within num_embeddings)"
        )
    return index + rows if index < 0 else index


def check_bags(input: Tensor, offsets: Tensor | None) -> None:
    if input.dim() == 2:
        if offsets is not None:
            raise ValueError("if input is 2D, then offsets has to be None, as each row of input is one bag")
    elif input.dim() != 1:
        raise ValueError(f"input has to be 1D or 2D Tensor, but got Tensor of dimension {input.dim()}")
    elif offsets is None:
        raise ValueError("offsets has to be a 1D Tensor but got None")
    else:
        check_tensor(offsets, "offsets")
        if offsets.dim() != 1:
            raise ValueError("offsets has to be a 1D Tensor")


def promoted(input: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """As in stock, one of the two may be of a narrow integer type if the other is not."""
    if offsets is None or (input.dtype in _INDEX_DTYPES and offsets.dtype in _INDEX_DTYPES):
        return input, offsets
    dtype = torch.promote_types(input.dtype, offsets.dtype)
    return (input.to(dtype), offsets.to(dtype)) if dtype in _INDEX_DTYPES else (input, offsets)


def check_mode(mode: str, scale_grad_by_freq: bool, sparse: bool) -> None:
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode has to be one of sum, mean or max, not {mode!r}")
    if mode == "max" and scale_grad_by_freq:
        raise ValueError(
            "max mode does not support scaling the gradient by the frequency (scale_grad_by_freq)"
        )
    if mode == "max" and sparse:
        raise ValueError("max mode does not support sparse weights")


def check_sample_weights(weights: Tensor, input: Tensor, weight: Tensor, mode: str) -> None:
    check_tensor(weights, "per_sample_weights")
    if weights.shape != input.shape:
        raise ValueError(
            f"embedding_bag: If per_sample_weights ({weights.shape}) is not None, "
            f"then it must have the same shape as the input ({input.shape})"
        )
    if mode != "sum":
        raise NotImplementedError(f"per_sample_weights is only supported for mode='sum' (got mode='{mode}')")
    if weights.dtype != weight.dtype or (weights.device != weight.device and not weight.is_meta):
        raise RuntimeError(
            "Expected per_sample_weights to have the same type as weight, "
            f"{weight.dtype} on {weight.device}, but got {weights.dtype} on {weights.device}"
        )
