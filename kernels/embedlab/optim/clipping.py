"""Lets `clip_grad_norm_` take sparse gradients on a torch, such as 2.11, that cannot find their norm."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor


@functools.cache  # which also keeps the registration alive
def supply_sparse_norm() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    for key in ("SparseCPU", "SparseCUDA"):
        if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::linalg_vector_norm", key):
            library.impl("linalg_vector_norm", _vector_norm, key)
    return library


def _vector_norm(
    tensor: Tensor,
    ord: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if dim is not None or keepdim:
        raise NotImplementedError("on this torch, the norm of a sparse tensor takes neither dim nor keepdim")
    values = tensor.coalesce()._values().flatten()
    if values.numel() < tensor.numel():  # in any norm, one zero stands for all that are not stored
        values = torch.cat([values, values.new_zeros(1)])
    return torch.linalg.vector_norm(values, ord, dtype=dtype)
