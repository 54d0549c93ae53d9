"""The three lookups. Each takes its stock counterpart's arguments; the keyword-only ones are extras.

`algorithm` picks the dense gradient's kernel: "sorted" is deterministic, "index_add" adds atomically.
`coalesce=True` makes a sparse gradient coalesced, with the dense gradient's bits.
`accumulate=True` adds only the touched rows into a dense `.grad` that is already there.
`inplace=False` applies `max_norm` to the rows as they are read, and leaves the table alone.
"""

from typing import Any

import torch
from torch import Tensor

from embedlab import _arguments as arguments
from embedlab import _shortcut, _tools
from embedlab._flags import BAGS, GRAD_FREQUENCY, LAST_OFFSET, MEAN, READ_PADDING, SPARSE
from embedlab._native import load_for

_ops = torch.ops.embedlab


@_tools.public
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    algorithm: str = "sorted",
    coalesce: bool = False,
    accumulate: bool = False,
    inplace: bool = True,
) -> Tensor:
    """The rows of `weight` that `input` names, as `torch.nn.functional.embedding`."""
    flags = READ_PADDING | arguments.gradient_flags(algorithm, sparse, coalesce, accumulate)
    if scale_grad_by_freq is not False and arguments.switch(scale_grad_by_freq, "scale_grad_by_freq"):
        flags |= GRAD_FREQUENCY
    plain = padding_idx is None and max_norm is None and not torch.compiler.is_compiling()
    if plain and (out := _shortcut.pool(weight, input, None, flags)) is not None:
        return out

    jagged = input if _is_jagged(input) else None
    if jagged is not None:
        input = jagged.values()
    arguments.check_tensor(input, "input")
    arguments.check_tensor(weight, "weight")
    if weight.dim() != 2:
        raise RuntimeError(f"'weight' must be 2-D, but has {weight.dim()} dimensions")
    padding = -1 if padding_idx is None else arguments.padding_row(padding_idx, weight, AssertionError)

    load_for(weight)
    clip = (
        None if max_norm is None else _limit_norms(weight, input, None, max_norm, norm_type, inplace, flags)
    )
    out = _call(_ops.pool.default, weight, None, input, None, clip, padding, flags)
    return out if jagged is None else _jagged_like(jagged, out)


@_tools.public
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    algorithm: str = "sorted",
    coalesce: bool = False,
    accumulate: bool = False,
    inplace: bool = True,
) -> Tensor:
    """The sum, mean or maximum of each bag of rows, as `torch.nn.functional.embedding_bag`."""
    flags = BAGS | arguments.gradient_flags(algorithm, sparse, coalesce, accumulate)
    if scale_grad_by_freq is not False and arguments.switch(scale_grad_by_freq, "scale_grad_by_freq"):
        flags |= GRAD_FREQUENCY
    if include_last_offset is not False and arguments.switch(include_last_offset, "include_last_offset"):
        flags |= 0 if offsets is None else LAST_OFFSET
    if mode == "mean":
        flags |= MEAN
    elif mode != "sum":
        arguments.check_mode(mode, scale_grad_by_freq, sparse)
    plain = (
        per_sample_weights is padding_idx is max_norm is None
        and mode != "max"
        and not torch.compiler.is_compiling()
    )
    if plain and (out := _shortcut.pool(weight, input, offsets, flags)) is not None:
        return out

    if _is_jagged(input) and input.dim() == 2:
        if per_sample_weights is not None:
            if not _is_jagged(per_sample_weights):
                raise ValueError("If input is nested, then per_sample_weights must be nested if specified")
            per_sample_weights = per_sample_weights.contiguous().values()
        packed = input.contiguous()
        input, offsets, flags = packed.values(), packed.offsets(), flags | LAST_OFFSET  # type: ignore[attr-defined]
    arguments.check_tensor(input, "input")
    arguments.check_tensor(weight, "weight")
    if weight.dim() != 2:
        raise ValueError(f"weight has to be a 2D Tensor, but got Tensor of dimension {weight.dim()}")
    arguments.check_bags(input, offsets)
    input, offsets = arguments.promoted(input, offsets)
    if per_sample_weights is not None:
        arguments.check_sample_weights(per_sample_weights, input, weight, mode)
    padding = -1 if padding_idx is None else arguments.padding_row(padding_idx, weight, RuntimeError)

    load_for(weight)
    clip = (
        None
        if max_norm is None
        else _limit_norms(weight, input, offsets, max_norm, norm_type, inplace, flags)
    )
    if mode == "max":
        return _ops.pool_max.default(weight, input, offsets, clip, padding, flags)[0]
    return _call(_ops.pool.default, weight, per_sample_weights, input, offsets, clip, padding, flags)


@_tools.public
def gather(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    sparse_grad: bool = False,
    out: Tensor | None = None,
    algorithm: str = "sorted",
    coalesce: bool = False,
    accumulate: bool = False,
) -> Tensor:
    """The elements of `input` that `index` names along `dim`, as `torch.gather`."""
    flags = arguments.gradient_flags(algorithm, sparse_grad, coalesce, accumulate, "sparse_grad")
    plain = out is None and type(dim) is int and abs(dim) < 2**63 and not torch.compiler.is_compiling()
    if plain and (result := _shortcut.gather(input, dim, index, flags)) is not None:
        return result

    arguments.check_tensor(input, "input")
    arguments.check_tensor(index, "index")
    if out is not None:
        arguments.check_tensor(out, "out")
    load_for(input)
    result = _call(_ops.gather.default, input, arguments.integer(dim, "dim"), index, flags)
    return arguments.into_out("gather", result, out)


def _is_jagged(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.jagged


def _jagged_like(jagged: Any, values: Tensor) -> Tensor:
    # Without the longest length, torch would pad the result to the total one.
    known = jagged._ragged_idx, jagged._maybe_min_seqlen, jagged._maybe_max_seqlen
    return torch.nested.nested_tensor_from_jagged(values, jagged.offsets(), jagged.lengths(), *known)


def _limit_norms(
    weight: Tensor,
    input: Tensor,
    offsets: Tensor | None,
    max_norm: float,
    norm_type: float,
    inplace: bool,
    flags: int,
) -> Tensor | None:
    """Rescale the table, or else return the factor that each lookup applies to its row."""
    limit = arguments.real(max_norm, "max_norm"), arguments.real(norm_type, "norm_type")
    if not arguments.switch(inplace, "inplace"):
        return _ops.clip_factors.default(weight.detach(), input, *limit, flags)
    table = weight.detach()
    if not _tools.is_functionalizing(table):
        _ops.renorm_.default(table, input, offsets, *limit, flags)
        return None
    # The same bits from ops that functionalization knows. A row that is named twice gets one value twice.
    factors = _ops.clip_factors.default(table, input, *limit, flags)
    rows = _ops.pool.default(table, None, input, None, factors, -1, 0)
    with torch.no_grad():
        weight.index_put_((input,), rows)
    return None


def _call(op: Any, *args: Any) -> Tensor:
    # torch.compile cannot trace a sparse gradient, so such a call breaks the graph and runs as it is.
    if (
        args[-1] & SPARSE
        and torch.compiler.is_compiling()
        and not torch.compiler.is_exporting()  # which traces no backward
        and torch.is_grad_enabled()
        and args[0].requires_grad
    ):
        return _call_untraced(op, *args)
    return op(*args)


@torch._disable_dynamo
def _call_untraced(op: Any, *args: Any) -> Tensor:
    return op(*args)
