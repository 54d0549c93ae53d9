"""Makes the public functions work inside torch's tools, or refuse with the way out."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.fx import Proxy

P = ParamSpec("P")

WAY_OUT = "Use stock's ops under embedlab.enable() instead; embedlab.revert(model) undoes convert."


def public(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Makes a call one node of an fx graph, and explains the failures that tools and subclasses cause."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            _refuse_onnx(function.__name__)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            # Every function checks its arguments' types first, so looking only now costs other calls nothing.
            given = [*args, *kwargs.values()]
            if proxies := [value for value in given if isinstance(value, Proxy)]:
                return proxies[0].tracer.create_proxy("call_function", call, args, kwargs)  # type: ignore[return-value]
            if isinstance(error, IndexError | ValueError) or not (kinds := _foreign_subclasses(given)):
                raise
            raise NotImplementedError(
                f"embedlab.{function.__name__} failed on a {kinds[0]}, a tensor subclass that may know only "
                f"stock's ops. {WAY_OUT} The failure was: {error}"
            ) from error

    # Dynamo counts recompilations by code object, so the functions must not share one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call


def is_functionalizing(tensor: Tensor) -> bool:
    """Whether functionalization, which takes no custom op that mutates, is in force outside torch.compile."""
    if torch.compiler.is_compiling():
        return False
    functorch: Any = torch._C._functorch
    kinds = [transform.key() for transform in functorch.get_interpreter_stack() or ()]
    return functorch.TransformType.Functionalize in kinds or torch._is_functional_tensor(tensor)


def is_plain_eager() -> bool:
    """Whether no compiler, torch.func transform or forward-mode derivative is in force."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _refuse_onnx(name: str) -> None:
    if (onnx := sys.modules.get("torch.onnx")) and onnx.is_in_onnx_export():
        raise NotImplementedError(f"ONNX has no translation of embedlab.{name}. {WAY_OUT}")


# The exporter's second attempt traces with Dynamo, which must run the check rather than trace it.
_refuse_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _foreign_subclasses(values: Iterable[object]) -> list[str]:
    """The names of the subclasses among them that intercept ops, apart from torch's own tracing tensors."""

    def intercepts(base: type) -> bool:
        ours = base in (Tensor, torch.nn.Parameter) or base.__module__.startswith(("torch._", "torch.nested"))
        return not ours and not {"__torch_dispatch__", "__torch_function__"}.isdisjoint(vars(base))

    kinds = [type(value) for value in values if isinstance(value, Tensor)]
    return [kind.__name__ for kind in kinds if any(map(intercepts, kind.__mro__))]
