"""Stock torch's entries in an op's races."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from suites.catalog.ops.base import BACKWARD, GRADIENTS, is_dense, is_sparse
from suites.catalog.registry import F, implementation
from suites.model.cases import Case

FLAG = "torch.use_deterministic_algorithms(True)"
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


def _spelling(suite: str, function: Callable[..., torch.Tensor]) -> str:
    return f"torch.{suite}" if function is getattr(torch, suite) else f"torch.nn.functional.{suite}"


def register_dense(suite: str, function: Callable[..., torch.Tensor], summing: Sequence[str]) -> None:
    """Stock as it is, and under its deterministic flag in the phases that sum."""
    implementation("torch", suite, usage=f"{_spelling(suite, function)}(...)")(function)
    implementation(
        "torch-deterministic", suite, phases=summing, when=is_dense, context=deterministic, usage=FLAG
    )(function)


def register(suite: str, function: Callable[..., torch.Tensor], sparse_keyword: str) -> None:
    register_dense(suite, function, GRADIENTS)
    usage = f"{_spelling(suite, function)}(..., {sparse_keyword}=True)"
    enter = implementation(
        "torch-sparse", suite, phases=BACKWARD, when=is_sparse, sparse=True, usage=usage, family="torch"
    )
    enter(partial(function, **{sparse_keyword: True}))


def index_add(suite: str, when: Callable[[Case], bool]) -> Callable[[F], F]:
    """Enters the op written with `index_select`, whose backward is `index_add_`."""
    usage = "weight.index_select(0, indices)"
    return _gradients("torch-index-add", suite, when=_in_races(when), sum_order="atomic", usage=usage)


def indexing(
    suite: str, usage: str, when: Callable[[Case], bool] = lambda case: True, **cases: Any
) -> Callable[[F], F]:
    """Enters the op written as `x[index]` or as its transpose, `index_put` with `accumulate`."""
    return implementation("torch-indexing", suite, usage=usage, when=_in_races(when), **cases)


def _in_races(when: Callable[[Case], bool]) -> Callable[[Case], bool]:
    """Another spelling of an op is written for the timed shapes alone."""
    return lambda case: not case.workload.edge and when(case)
