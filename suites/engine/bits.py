"""Comparing and hashing tensors by their bytes. `torch.equal` on floats is not bitwise."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import xxhash
from torch import Tensor

from suites.catalog.problem import Inputs

_BLOCK = 2**24


def parts(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """The dense tensors that hold the data."""
    for tensor in tensors:
        tensor = tensor.detach()
        yield from (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,)


def output_bytes(results: Iterable[Tensor]) -> int:
    return sum(part.nbytes for part in parts(results))


def words(tensor: Tensor) -> Tensor:
    """The tensor's bytes as a flat run of the widest integers that fit."""
    flat = tensor.reshape(-1)
    if flat.stride(0) != 1:
        flat = flat.clone(memory_format=torch.contiguous_format)
    raw = flat.view(torch.uint8)
    return raw if len(raw) % 8 or raw.storage_offset() % 8 or not len(raw) else raw.view(torch.int64)


def digest(tensors: Iterable[Tensor], label: str = "") -> str:
    """The same on every device, and for every kind of NaN."""
    state = xxhash.xxh3_128(label.encode())
    for tensor in parts(tensors):
        state.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        for block in tensor.reshape(-1).split(_BLOCK):
            if block.is_floating_point() and block.sum().isnan():  # the sum is the cheapest scan
                block = block.masked_fill(block.isnan(), torch.nan)
            state.update(words(block).cpu().numpy().data)
    return state.hexdigest()


def input_digest(inputs: Inputs) -> str:
    given = operands(inputs)
    plain = [value for value in given if isinstance(value, str | int | float)]
    return digest(
        (_unexpanded(v) for v in given if isinstance(v, Tensor)), repr((plain, list(inputs.kwargs)))
    )


def operands(inputs: Inputs) -> list[Any]:
    args = [each for arg in inputs.args for each in (arg if isinstance(arg, tuple) else [arg])]
    return [*args, *inputs.kwargs.values(), inputs.upstream, *inputs.cotangents]


def versions(batches: Iterable[Inputs]) -> list[int]:
    """They change when anything writes to the inputs."""
    return [value._version for inputs in batches for value in operands(inputs) if isinstance(value, Tensor)]


def _unexpanded(tensor: Tensor) -> Tensor:
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def difference(first: list[Tensor], results: Iterable[Tensor]) -> str | None:
    """None if `results` has the bytes of the parts `first`, else a name for how it differs."""
    others = list(parts(results))
    if [(t.shape, t.dtype) for t in first] != [(t.shape, t.dtype) for t in others]:
        return digest(others)
    changes = []
    for one, other in zip(first, others, strict=True):
        ours, theirs = words(one), words(other)
        if ours.dtype != theirs.dtype:
            ours, theirs = ours.view(torch.uint8), theirs.view(torch.uint8)
        if ours.equal(theirs):
            continue
        places = (ours != theirs).nonzero().view(-1)  # so that only the changes leave the device
        changes += [places, theirs[places]]
    return digest(changes) if changes else None
