"""Takes a function's arguments to its op in csrc/torch/ops/, past torch's tracers and tensor subclasses."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from embedlab import _native
from embedlab._flags import FLAGS
from embedlab._native import WAY_OUT, shortcuts
from embedlab.build.toolchain import BuildError

_TAKE_FLAGS = ("embedding", "embedding_bag", "gather")  # for the table's gradient, as their last argument


def call(name: str, args: tuple[Any, ...]) -> Any:
    """Runs `torch.ops.embedlab.<name>.front`, whose first argument is the table."""
    try:
        result = None if is_dynamo_compiling() or name not in shortcuts else shortcuts[name](*args)
        return _through_torch_ops(name, *args) if result is None else result
    except (RuntimeError, TypeError) as error:
        _raise_clearer(name, args, error)
        raise


def _through_torch_ops(name: str, table: Any, *rest: Any) -> Any:
    for value in (table, *rest):
        if isinstance(value, Proxy):
            return value.tracer.create_proxy("call_function", call, (name, (table, *rest)), {})
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        _refuse_onnx(name)
    _native.prepare(name, table.device.type if isinstance(table, Tensor) else "meta")
    op = getattr(torch.ops.embedlab, name).front
    if name == "embedding" and _is_jagged(input := rest[0]):
        values = _run(name, op, table, input.values(), *rest[1:])
        # Without the longest length, torch would pad the result to the total one.
        known = input._ragged_idx, input._maybe_min_seqlen, input._maybe_max_seqlen
        return torch.nested.nested_tensor_from_jagged(values, input.offsets(), input.lengths(), *known)
    if name == "embedding_bag" and _is_jagged(input := rest[0]) and input.dim() == 2:
        if (weights := rest[2]) is not None and not _is_jagged(weights):
            raise ValueError("If input is nested, then per_sample_weights must be nested if specified")
        packed, weights = input.contiguous(), None if weights is None else weights.contiguous().values()
        return _run(name, op, table, packed.values(), packed.offsets(), weights, True, *rest[4:])
    return _run(name, op, table, *rest)


def _is_jagged(value: Any) -> Any:
    return isinstance(value, Tensor) and value.layout == torch.jagged


def _run(name: str, op: Any, *args: Any) -> Any:
    # torch.compile cannot trace a sparse gradient, so that breaks the graph. An export has no backward.
    compiling = torch.compiler.is_compiling() and not _is_exporting()
    sparse = compiling and name in _TAKE_FLAGS and args[-1] & FLAGS["Sparse"]
    return _untraced(op, *args) if sparse and torch.is_grad_enabled() and args[0].requires_grad else op(*args)


@torch._disable_dynamo
def _untraced(op: Any, *args: Any) -> Any:
    return op(*args)


def _refuse_onnx(name: str) -> None:
    if (onnx := sys.modules.get("torch.onnx")) and onnx.is_in_onnx_export():
        raise NotImplementedError(f"ONNX has no translation of embedlab.{name}. {WAY_OUT}")


def _is_exporting() -> bool:
    return torch.compiler.is_exporting()


# Dynamo must run these checks rather than trace them. The ONNX exporter's second attempt uses Dynamo, and in
# torch 2.11 a traced is_exporting() is true under torch.compile too.
_refuse_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]
_is_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _raise_clearer(name: str, args: tuple[Any, ...], error: Exception) -> None:
    """C++ can raise few of Python's types, so its phrases tell them."""
    text = str(error)
    if "Expected a value of type" in text:  # torch's parser
        raise TypeError(text.partition("\n")[0]) from None
    if "padding_idx must be within" in text and name == "embedding":
        raise AssertionError(f"Padding_idx must be within num_embeddings: {text}") from None
    if "embedlab cannot load its kernels" in text:
        raise BuildError(text) from None
    if "must be a dense tensor" in text:
        raise NotImplementedError(f"{text} {WAY_OUT}") from None
    for value in args:
        if isinstance(value, Tensor) and any(map(_intercepts_ops, type(value).__mro__)):
            raise NotImplementedError(
                f"embedlab.{name} failed on a {type(value).__name__}, a tensor subclass that may know only "
                f"stock's ops. {WAY_OUT} The failure was: {error}"
            ) from error


def _intercepts_ops(kind: type) -> bool:
    """False for torch's own tracing tensors."""
    ours = kind in (Tensor, torch.nn.Parameter) or kind.__module__.startswith(("torch._", "torch.nested"))
    return not ours and not {"__torch_dispatch__", "__torch_function__"}.isdisjoint(vars(kind))
