"""Our entries in an op's races. embedlab is imported on first use, so a comparison can choose which."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from torch import Tensor

from suites.ops.base import BACKWARD, GRADIENTS, is_dense, is_sparse
from suites.problem import Call, Inputs
from suites.registry import implementation


def op(name: str, **extras: Any) -> Callable[..., Tensor]:
    """`embedlab.<name>` with some keywords fixed."""
    return partial(getattr(import_module("embedlab"), name), **extras)


def register(suite: str, sparse_keyword: str) -> None:
    def bind(inputs: Inputs, **extras: Any) -> Call:
        return Call(partial(op(suite, **extras), *inputs.args, **inputs.kwargs))

    def bind_sparse(inputs: Inputs) -> Call:
        return bind(inputs, coalesce=inputs.case.options["sparse"] == "coalesced", **{sparse_keyword: True})

    enter = partial(implementation, suite=suite, setup=True)
    enter("embedlab", strict=True)(bind)
    enter("embedlab-index-add", phases=GRADIENTS, when=is_dense)(partial(bind, algorithm="index_add"))
    enter("embedlab-sparse", phases=BACKWARD, when=is_sparse, sparse=True, strict=True)(bind_sparse)
