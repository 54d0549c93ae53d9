""".pt and .pt.gz files, mapped rather than read, and loaded without running code."""

import gzip
import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

from suites.inputs.traces import arrays
from suites.inputs.traces.trace import Raw, TraceError, check_size
from suites.model.traces import Source

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"


class _Tensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_quantized:
            raise TraceError("it holds a sparse, nested, meta or quantized tensor; save plain ones")
        check_size(tensor.numel() * tensor.element_size(), "a tensor")
        self._tensor, self.shape = tensor.detach(), tuple(tensor.shape)

    def part(self, start: int, stop: int) -> np.ndarray:
        part = self._tensor.reshape(-1)[start:stop]
        return (part.float() if part.dtype == torch.bfloat16 else part).numpy().copy()


def _check_magic(head: bytes) -> None:
    if not head.startswith((_ZIP, _PICKLE)):
        raise TraceError("not a file written by torch.save")


def _load(path: Path) -> object:
    with path.open("rb") as stream:
        head = stream.read(4)
    _check_magic(head)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=head == _ZIP)
    except pickle.UnpicklingError as error:
        raise TraceError(
            "damaged, or holds pickled objects besides tensors, which are never loaded"
        ) from error
    except Exception as error:  # torch.load has no error type of its own
        raise TraceError("truncated, or not tensors written by torch.save") from error


def _named(content: object) -> dict[str, _Tensor]:
    if isinstance(content, torch.Tensor):
        return {"indices": _Tensor(content)}
    if isinstance(content, dict):
        return {str(k): _Tensor(v) for k, v in content.items() if isinstance(v, torch.Tensor)}
    if isinstance(content, tuple | list) and 0 < len(content) <= 3 and all(map(torch.is_tensor, content)):
        names = list(arrays.POSITIONAL)
        # EmbeddingBag's own third argument is one weight per index.
        if len(content) == 3 and content[2].is_floating_point() and content[2].shape == content[0].shape:
            names[2] = "weights"
        return dict(zip(names, map(_Tensor, content), strict=False))
    raise TraceError(
        "expected a tensor, (indices, offsets), (indices, offsets, lengths) or a dict of tensors"
    )


def read(path: Path, source: Source, limit: int) -> Raw:
    return arrays.interpret(_named(_load(path)), source, limit)


def read_gzipped(path: Path, source: Source, limit: int) -> Raw:
    """Unpacked to a temporary file, so that only the chosen table comes into memory."""
    with gzip.open(path) as packed, tempfile.NamedTemporaryFile(suffix=".pt") as unpacked:
        _check_magic(packed.peek(4))
        while block := packed.read(2**24):
            check_size(unpacked.tell() + len(block), "the unpacked file")
            unpacked.write(block)
        unpacked.flush()
        return read(Path(unpacked.name), source, limit)
