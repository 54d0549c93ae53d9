"""Stock torch's entries in an op's races."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from suites.ops.base import BACKWARD, GRADIENTS, is_dense, is_sparse
from suites.registry import implementation


@contextmanager
def deterministic() -> Iterator[None]:
    """Stock's deterministic flag, without the filling of fresh tensors that comes with it."""
    settings: Any = torch.utils.deterministic
    was, filled = torch.are_deterministic_algorithms_enabled(), settings.fill_uninitialized_memory
    # The public setter also imports the compiler, which costs each worker seconds.
    torch._C._set_deterministic_algorithms(True)
    settings.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was)
        settings.fill_uninitialized_memory = filled


def register(suite: str, function: Callable[..., torch.Tensor], sparse_keyword: str) -> None:
    implementation("torch", suite)(function)
    implementation("torch-deterministic", suite, phases=GRADIENTS, when=is_dense, context=deterministic)(
        function
    )
    implementation("torch-sparse", suite, phases=BACKWARD, when=is_sparse, sparse=True)(
        partial(function, **{sparse_keyword: True})
    )
