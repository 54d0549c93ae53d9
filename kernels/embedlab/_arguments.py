"""Checks the ops' arguments. Errors have stock's types and key phrases, and name the argument."""

import numbers
import operator
from typing import Any

import torch
from torch import Tensor

from embedlab._flags import ATOMIC, COALESCE, SPARSE


def check_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"argument '{name}' must be Tensor, not {type(value).__name__}")
    if value.layout != torch.strided:
        raise NotImplementedError(
            f"argument '{name}' must be a dense tensor, not one of layout {value.layout}"
        )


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


def gradient_flags(algorithm: str, sparse: bool, coalesce: bool, sparse_name: str = "sparse") -> int:
    """The flags that choose the gradient's algorithm and layout."""
    if algorithm not in ("sorted", "index_add"):
        raise ValueError(f"algorithm has to be 'sorted' or 'index_add', not {algorithm!r}")
    flags = (ATOMIC if algorithm == "index_add" else 0) | (SPARSE if switch(sparse, sparse_name) else 0)
    if not switch(coalesce, "coalesce"):
        return flags
    if flags != SPARSE:
        raise ValueError(f"coalesce=True needs {sparse_name}=True and algorithm='sorted'")
    return SPARSE | COALESCE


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
    if weights.dtype != weight.dtype or weights.device != weight.device:
        raise RuntimeError(
            "Expected per_sample_weights to have the same type as weight, "
            f"{weight.dtype} on {weight.device}, but got {weights.dtype} on {weights.device}"
        )
