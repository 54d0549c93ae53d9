"""Splits a forward or a backward in two: its large reads with nothing else, and all but those reads."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from embedlab import _build, _native
from suites.catalog.problem import Inputs

LOOPS = ("read_one_stream", "read_eight_streams")
_LINE, _PAGE = 64, 4096


@dataclass(frozen=True)
class Pieces:
    tensor: Tensor
    starts: Tensor  # int64, in bytes
    size: int  # of each, in bytes


class _Pieces(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("starts", ctypes.c_void_p), ("bytes", ctypes.c_int64))


def reader(reads: list[Pieces], loop: str) -> Callable[[], None]:
    body, share = _library()[loop], _native.bindings().torch_parallel_for

    def run() -> None:
        for pieces in reads:
            state = _Pieces(pieces.tensor.data_ptr(), pieces.starts.data_ptr(), pieces.size)
            share(*map(ctypes.c_int64, (0, len(pieces.starts), 1)), body, ctypes.byref(state))

    return run


def kernel_reads(inputs: Inputs) -> list[Pieces]:
    """The reads that `with_cached_reads` takes away. A row backward's are in the order that a sort gives."""
    case, upstream = inputs.case, inputs.upstream
    if case.suite == "gather":
        table, _, index = inputs.args
    else:
        index, table = inputs.args[:2]
    layout = case.options.get("layout", "rows")
    source = table if upstream is None else upstream
    if layout == "dim0":
        return [_strips(tensor, _LINE // table.element_size()) for tensor in (index, source)]
    if layout == "dim1":
        return [_whole(index), _whole(source)]
    if upstream is not None and (layout == "column" or case.options.get("mode") == "max"):
        return [_whole(upstream)]

    index = (index[:, 0] if case.suite == "gather" else index).long()
    if layout == "column":
        return [_rows(table.view(-1), torch.arange(len(table)) * table.shape[1] + index)]
    if upstream is None:
        norms = [_rows(table, index.unique())] if "max_norm" in case.options else []
        return [*norms, _rows(table, index)]
    order = index.argsort(stable=True)
    order = order[index[order] != case.options.get("padding_idx", -1)]
    if case.suite == "embedding_bag":
        order = torch.bucketize(order, inputs.args[2].long(), right=True) - 1
    return [_rows(upstream, order)]


def with_cached_reads(inputs: Inputs) -> Inputs:
    """The same work on inputs that take next to no memory, because their rows overlap."""

    def one_row(tensor: Tensor) -> Tensor:
        return tensor.detach()[0].expand(tensor.shape).requires_grad_(tensor.requires_grad)

    case, args = inputs.case, list(inputs.args)
    if case.options.get("layout") in ("dim0", "dim1"):
        args[2] = args[2].as_strided(args[2].shape, (1, 1))
    if case.phase == "forward":
        place = 0 if case.suite == "gather" else 1
        args[place] = one_row(args[place])
    upstream = None if inputs.upstream is None else one_row(inputs.upstream)
    return replace(inputs, args=tuple(args), upstream=upstream)


def _rows(tensor: Tensor, order: Tensor) -> Pieces:
    return Pieces(tensor, order * tensor[0].nbytes, tensor[0].nbytes)


def _whole(tensor: Tensor) -> Pieces:
    return Pieces(tensor, torch.arange(tensor.nbytes // _PAGE) * _PAGE, _PAGE)


def _strips(tensor: Tensor, width: int) -> Pieces:
    """`width` columns at a time, from the first row to the last."""
    rows, cols = tensor.shape
    width = min(width, cols)
    elements = torch.arange(cols // width)[:, None] * width + torch.arange(rows) * cols
    return Pieces(tensor, elements.flatten() * tensor.element_size(), width * tensor.element_size())


@functools.cache
def _library() -> ctypes.CDLL:
    library = replace(
        _native.cpu_library(),
        name="replay",
        description="the replay loops",
        sources=[Path(__file__).with_suffix(".cpp")],
        include_dirs=[_build.CSRC / "cpu"],
    )
    return _native.open_library(_build.build(library))
