"""`aggregate` as a product with a sparse matrix that was prepared beforehand."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from suites.catalog.ops.aggregate import entries
from suites.catalog.peers import enter
from suites.catalog.problem import Call, Inputs
from suites.catalog.registry import Unsupported


class _Product(torch.autograd.Function):
    """torch's own backward would transpose the matrix in every step."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, multiply: Callable[..., Tensor], matrix: Tensor, transposed: Tensor
    ) -> Tensor:
        ctx.transposed_product = partial(multiply, transposed)
        return multiply(matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.transposed_product(grad), None, None, None


def _prepared(multiply: Callable[..., Tensor], inputs: Inputs) -> Call:
    """The matrix and its transpose are sorted, and their repeated edges merged, off the clock."""
    x = inputs.args[0]
    senders, receivers, factors = entries(inputs)

    def csr(rows: np.ndarray, columns: np.ndarray) -> Tensor:
        made = scipy.sparse.csr_array((factors, (rows, columns)), shape=(len(x), len(x)))
        narrow = (
            max(len(x), made.nnz) < 2**31
        )  # the libraries behind it would convert wider ones in every call
        starts, listed = (
            torch.from_numpy(each.astype("i4" if narrow else "i8")) for each in (made.indptr, made.indices)
        )
        values = torch.from_numpy(made.data).to(x.dtype)
        return torch.sparse_csr_tensor(starts, listed, values, made.shape, check_invariants=False).to(
            x.device
        )

    with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
        matrices = csr(receivers, senders), csr(senders, receivers)
    try:
        multiply(matrices[0], x.detach())
    except NotImplementedError as error:
        raise Unsupported(f"torch has no such sparse product of {inputs.case.dtype} here") from error
    return Call(partial(_Product.apply, x, multiply, *matrices))


# They are different kernels, and neither is always the faster.
enter("torch-csr", "aggregate", usage="torch.sparse.mm(prepared_csr, x)")(partial(_prepared, torch.sparse.mm))
enter("torch-csr-reduce", "aggregate", usage='torch.sparse.mm(prepared_csr, x, "sum")')(
    partial(_prepared, partial(torch.sparse.mm, reduce="sum"))
)
