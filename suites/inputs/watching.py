"""Recognising a model's lookups as it makes them, however they are spelled, and naming where it does."""

import inspect
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import embedlab
from suites.model.cases import Option

_NOT_THE_USERS = (
    *(f"{Path(str(package.__file__)).parent}/" for package in (torch, embedlab)),
    f"{Path(__file__).parents[1]}/",
    f"{sysconfig.get_path('stdlib')}/contextlib.py",
    "<frozen ",
)


@dataclass(frozen=True)
class Lookup:
    """One call of a lookup."""

    op: str
    table: Tensor  # what is read, or added into
    index: Tensor
    dim: int = 0
    terms: Tensor | None = None  # what is added
    starts: Tensor | None = None  # of the bags
    weights: Tensor | None = None
    options: dict[str, Option] = field(default_factory=dict)  # those that are not at their defaults
    sparse: bool = False
    subscript: bool = False  # written as x[index] or index_put
    ours: bool = False

    @property
    def learns(self) -> bool:
        """Whether its backward will run."""
        return torch.is_grad_enabled() and (self.table if self.terms is None else self.terms).requires_grad


Describe = Callable[..., Lookup | None]


def recognise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Lookup | None:
    """The lookup that this torch function makes, if it is raced and has floating-point values."""
    ours = isinstance(function, torch._ops.OpOverload)
    return described(_OURS.get(str(function)) if ours else _STOCK.get(function), ours, args, kwargs)


def described(
    describe: Describe | None, ours: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Lookup | None:
    if not describe:
        return None
    try:
        lookup = describe(*args, **kwargs)
    except (TypeError, AttributeError, IndexError, ZeroDivisionError, RuntimeError):
        return None  # such arguments are for the op itself to refuse
    if (
        lookup is None
        or lookup.index.is_meta
        or not lookup.index.numel()
        or lookup.table.layout != torch.strided
    ):
        return None
    if lookup.op != "embedding" and not (lookup.table.is_floating_point() and lookup.table.numel()):
        return None
    return replace(lookup, ours=ours)


def site(lookup: Lookup, names: dict[nn.Module, str], with_caller: bool = False) -> str:
    """The name of the module that owns the table, or else the line of the user's code that made the call.

    `names` grows by the modules within each outermost one that it meets.
    """
    frames = list(callers())
    running = running_modules(frames, names)
    if (
        running
        and names.get(running[0])
        and any(lookup.table is p for p in running[0].parameters(recurse=False))
    ):
        return names[running[0]]
    return lines_of(frames, with_caller) or _line_of(frames[-1])


def running_modules(frames: list[FrameType], names: dict[nn.Module, str]) -> list[nn.Module]:
    """The innermost comes first. `names` grows by the modules within the outermost."""
    running = [f.f_locals["self"] for f in frames if f.f_code is nn.Module._call_impl.__code__]
    if running and running[-1] not in names:
        names.update({module: name for name, module in running[-1].named_modules() if module not in names})
    return running


def lines_of(frames: Iterable[FrameType], with_caller: bool = True) -> str:
    """The innermost line outside torch. `with_caller` adds the user's own, if that one is a package's."""
    outside = [frame for frame in frames if not frame.f_code.co_filename.startswith(_NOT_THE_USERS)]
    own = [frame for frame in outside if with_caller and "-packages/" not in frame.f_code.co_filename]
    return ", called from ".join(dict.fromkeys(map(_line_of, (*outside[:1], *own[:1]))))


def _line_of(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _row_options(
    table: Tensor, padding: int | None, by_frequency: bool, *norm: float | None
) -> dict[str, Option]:
    options: dict[str, Option] = {"scale_grad_by_freq": True} if by_frequency else {}
    if padding is not None:
        options["padding_idx"] = int(padding) % len(table)
    if norm and norm[0] is not None:
        options["max_norm"] = float(norm[0])
        options |= {} if norm[1] in (2, None) else {"norm_type": float(norm[1] or 0)}
    return options


def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Lookup:
    options = _row_options(weight, padding_idx, scale_grad_by_freq, max_norm, norm_type)
    return Lookup(
        "embedding", weight, input.values() if input.is_nested else input, options=options, sparse=sparse
    )


def _torch_embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Lookup:
    return _embedding(
        indices, weight, None if padding_idx < 0 else padding_idx, None, 2, scale_grad_by_freq, sparse
    )


def _embedding_bag(
    input: Any,
    weight: Tensor,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Lookup:
    weights = per_sample_weights
    if input.is_nested:
        input, starts, weights = (
            input.values(),
            input.offsets()[:-1],
            None if weights is None else weights.values(),
        )
    elif input.dim() == 2:
        starts = torch.arange(len(input), device="cpu") * input.shape[1]
    else:
        starts = offsets[:-1] if include_last_offset else offsets
    options = _row_options(weight, padding_idx, scale_grad_by_freq, max_norm, norm_type) | {"mode": mode}
    options |= {} if weights is None else {"per_sample_weights": True}
    return Lookup(
        "embedding_bag", weight, input, starts=starts, weights=weights, options=options, sparse=sparse
    )


def _gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Any = None) -> Lookup:
    return Lookup("gather", input, index, dim % input.dim(), sparse=sparse_grad)


def _take_along_dim(input: Tensor, indices: Tensor, dim: int, *, out: Any = None) -> Lookup:
    along = dim % input.dim()
    return _gather(input, dim, indices.expand([-1 if a == along else n for a, n in enumerate(input.shape)]))


def _index_select(input: Tensor, dim: int, index: Tensor, *, out: Any = None) -> Lookup:
    return Lookup("index_select", input, index.reshape(-1), dim % input.dim())


def _index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Any = None
) -> Lookup:
    options: dict[str, Option] = {} if alpha == 1 else {"alpha": float(alpha)}
    return Lookup("index_add", input, index.reshape(-1), dim % input.dim(), source, options=options)


def _scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Any = None) -> Lookup:
    return Lookup("scatter_add", input, index, dim % input.dim(), src)


def _subscript(input: Tensor, key: Any) -> Lookup | None:
    """One integer tensor, with whole slices or an ellipsis for the other axes."""
    parts = key if isinstance(key, tuple) else (key,)
    named = [
        n
        for n, p in enumerate(parts)
        if p is not Ellipsis and not (isinstance(p, slice) and p == slice(None))
    ]
    if len(named) != 1 or not isinstance(index := parts[place := named[0]], Tensor):
        return None
    if index.dtype not in (torch.int32, torch.int64) or not index.dim():
        return None
    dim = place - len(parts) if any(part is Ellipsis for part in parts[:place]) else place
    return replace(_index_select(input, dim, index), subscript=True)


def _index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Lookup | None:
    lookup = _subscript(input, tuple(indices)) if accumulate else None
    return lookup and replace(lookup, op="index_add", terms=values)


def _our_embedding(
    weight: Tensor, input: Tensor, padding: Any, max_norm: Any, norm_type: Any, by_frequency: bool, *rest: Any
) -> Lookup:
    return _embedding(input, weight, padding, max_norm, norm_type, by_frequency, _is_sparse(rest[-1]))


def _our_bag(weight: Tensor, input: Tensor, offsets: Any, weights: Any, closed: bool, *rest: Any) -> Lookup:
    mode, padding, max_norm, norm_type, by_frequency, _, flags = rest
    sparse = _is_sparse(flags)
    return _embedding_bag(
        input, weight, offsets, max_norm, norm_type, by_frequency, mode, sparse, weights, closed, padding
    )


def _is_sparse(flags: int) -> bool:
    # Not imported above: a comparison loads this module beside the kernels of older commits.
    from embedlab._flags import FLAGS

    return bool(flags & FLAGS["Sparse"])


def spellings(by_name: dict[str, Describe]) -> dict[Any, Describe]:
    """Each op as a function and as a method, in place and not."""
    return {
        getattr(owner, name + ending): describe
        for name, describe in by_name.items()
        for owner in (torch._C._VariableFunctions, Tensor)  # torch_geometric replaces torch.index_select
        for ending in ("", "_")
        if hasattr(owner, name + ending)
    }


_METHODS: dict[str, Describe] = {
    "gather": _gather,
    "take_along_dim": _take_along_dim,
    "index_select": _index_select,
    "index_add": _index_add,
    "scatter_add": _scatter_add,
    "index_put": _index_put,
}
_STOCK: dict[Any, Describe] = {
    functional.embedding: _embedding,
    functional.embedding_bag: _embedding_bag,
    torch.embedding: _torch_embedding,
    Tensor.__getitem__: _subscript,
    **spellings(_METHODS),
}
_OURS: dict[str, Describe] = {
    "embedlab.embedding.front": _our_embedding,
    "embedlab.embedding_bag.front": _our_bag,
    "embedlab.gather.front": lambda *args: _gather(*args[:3], sparse_grad=_is_sparse(args[-1])),
    "embedlab.index_select.front": lambda *args: _index_select(*args[:3]),
    "embedlab.index_add.front": lambda *args: _index_add(*args[:4], alpha=args[4]),
    "embedlab.scatter_add.front": lambda *args: _scatter_add(*args[:4]),
}
