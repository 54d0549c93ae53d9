"""Sparse gradients as rows and values, which the optimizers and the DDP hook both sum."""

import torch
from torch import Tensor

from embedlab._flags import FLAGS
from embedlab._native import load

_ops = torch.ops.embedlab


def has_whole_rows(grad: Tensor) -> bool:
    """Whether it is a table's sparse gradient, and not an elementwise one such as `gather`'s."""
    return grad.is_sparse and grad.dim() == 2 and grad.sparse_dim() == 1


def summed(rows: Tensor, terms: Tensor, height: int) -> tuple[Tensor, Tensor]:
    """The distinct `rows` in ascending order, and the sum of each one's `terms`. It checks the rows."""
    load(terms.device.type)
    # torch drops the coalesced flag when it stores a `.grad`, so only the rows themselves can tell.
    if _ops.ascends.default(rows, height):
        return rows, terms
    sums = _ops.spread.default(terms, None, rows, None, height, -1, FLAGS["Sparse"] | FLAGS["Coalesce"])
    return sums._indices()[0], sums._values()


def rows_and_sums(grad: Tensor) -> tuple[Tensor, Tensor]:
    return summed(grad._indices()[0], grad._values(), grad.size(0))


def dense(tensor: Tensor) -> Tensor:
    # On CUDA, `to_dense` alone would add the repeats with atomics.
    return tensor.coalesce().to_dense() if tensor.is_sparse else tensor
