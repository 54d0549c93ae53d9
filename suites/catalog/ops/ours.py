"""Our entries in an op's races. embedlab is imported on first use, so a comparison can choose which."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from typing import Any

from torch import Tensor

from suites.catalog.ops.base import BACKWARD, GRADIENTS, is_dense, is_sparse
from suites.catalog.problem import Call, Inputs
from suites.catalog.registry import Unsupported, implementation

Lazy = Callable[[], Callable[..., Tensor]]  # gives an op when asked, which may import embedlab


def op(name: str, **extras: Any) -> Callable[..., Tensor]:
    """`embedlab.<name>` with some keywords fixed."""
    return partial(public(name), **extras)


def package() -> Any:
    return import_module("embedlab")


def public(name: str) -> Any:
    if not hasattr(package(), name):  # a comparison's side may be older
        raise Unsupported(f"this version of embedlab has no {name}")
    return getattr(package(), name)


def enabled() -> AbstractContextManager[None]:
    return public("enabled")()


def enter_enabled(suite: str, bind: Callable[[Inputs], Call], **promises: Any) -> None:
    """Enters stock's code, unchanged, under `embedlab.enable()`."""

    @implementation(
        "embedlab-enable",
        suite,
        setup=True,
        context=enabled,
        origin="ours",
        usage="embedlab.enable()",
        **promises,
    )
    def load_and_bind(inputs: Inputs) -> Call:
        public("load")(inputs.args[0].device.type)  # so that a failed build is reported as one
        return bind(inputs)


def register_enabled(suite: str, function: Callable[..., Tensor], **promises: Any) -> None:
    """The same, for a function of the inputs' arguments."""
    enter_enabled(suite, lambda inputs: Call(partial(function, *inputs.args, **inputs.kwargs)), **promises)


def register_both_ways(suite: str, stock: Callable[..., Tensor]) -> None:
    """Enters our function of the suite's name, and stock's under `embedlab.enable()`."""
    promises: dict[str, Any] = {"strict": True, "sum_order": "fixed"}
    enter = implementation(
        "embedlab", suite, setup=True, origin="ours", usage=f"embedlab.{suite}(...)", **promises
    )
    enter(lambda inputs: Call(partial(op(suite), *inputs.args, **inputs.kwargs)))
    register_enabled(suite, stock, **promises)


def register(suite: str, sparse_keyword: str) -> None:
    def bind(inputs: Inputs, **extras: Any) -> Call:
        return Call(partial(op(suite, **extras), *inputs.args, **inputs.kwargs))

    def bind_sparse(inputs: Inputs) -> Call:
        return bind(inputs, coalesce=inputs.case.options["sparse"] == "coalesced", **{sparse_keyword: True})

    def enter(name: str, extras: str, **more: Any) -> Callable[..., Any]:
        usage = f"embedlab.{suite}(...{extras})"
        return implementation(name, suite, setup=True, origin="ours", usage=usage, **more)

    fixed, atomic = partial(enter, strict=True, sum_order="fixed"), partial(enter, sum_order="atomic")
    fixed("embedlab", "")(bind)
    bind_atomic = partial(bind, algorithm="index_add")
    atomic("embedlab-index-add", ', algorithm="index_add"', phases=GRADIENTS, when=is_dense)(bind_atomic)
    sparse = f", {sparse_keyword}=True"
    fixed("embedlab-sparse", sparse, phases=BACKWARD, when=is_sparse, sparse=True, family="embedlab")(
        bind_sparse
    )
