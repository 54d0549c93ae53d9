"""Stock torch's entries in an op's races."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from suites.catalog.ops.base import BACKWARD, GRADIENTS, is_dense, is_sparse
from suites.catalog.registry import F, implementation
from suites.model.cases import Case

_gradients = partial(implementation, phases=GRADIENTS)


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
    call = f"torch.{suite}" if function is getattr(torch, suite) else f"torch.nn.functional.{suite}"
    implementation("torch", suite, usage=f"{call}(...)")(function)
    flag = "torch.use_deterministic_algorithms(True)"
    _gradients("torch-deterministic", suite, when=is_dense, context=deterministic, usage=flag)(function)
    usage = f"{call}(..., {sparse_keyword}=True)"
    enter = implementation("torch-sparse", suite, phases=BACKWARD, when=is_sparse, sparse=True, usage=usage)
    enter(partial(function, **{sparse_keyword: True}))


def index_add(suite: str, when: Callable[[Case], bool]) -> Callable[[F], F]:
    """Enters the op written with `index_select`, whose backward is `index_add_`."""
    usage = "weight.index_select(0, indices)"
    return _gradients("torch-index-add", suite, when=when, sum_order="atomic", usage=usage)
