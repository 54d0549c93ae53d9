""".pt and .pt.gz files, mapped rather than read, and loaded without running code."""

import gzip
import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

from suites.inputs.traces import arrays, columns
from suites.inputs.traces.trace import MAX_BYTES, Raw, TraceError, check_size
from suites.model.traces import Source


def _array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_quantized:
        raise TraceError("it holds a sparse, nested, meta or quantized tensor; save plain ones")
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _is_zip(head: bytes) -> bool:
    if not head.startswith((b"PK\x03\x04", b"\x80")):
        raise TraceError("not a file written by torch.save")
    return head.startswith(b"PK")


def _load(path: Path) -> object:
    if not (mapped := _is_zip(np.fromfile(path, np.uint8, 4).tobytes())):
        check_size(path.stat().st_size, MAX_BYTES, "a file in torch's legacy format")
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise TraceError("damaged, or holds other objects than tensors, which are never loaded") from error
    except Exception as error:  # torch.load has no error type of its own
        raise TraceError("truncated, or not tensors written by torch.save") from error


def _named(content: object, source: Source) -> dict[str, np.ndarray]:
    content = (content,) if isinstance(content, torch.Tensor) else content
    if isinstance(content, dict):
        content = columns.dotted(content, source.index_column or "")
        return {str(k): _array(v) for k, v in content.items() if isinstance(v, torch.Tensor)}
    if isinstance(content, tuple | list) and 0 < len(content) <= 3 and all(map(torch.is_tensor, content)):
        names = list(arrays.POSITIONAL)
        # EmbeddingBag's own third argument is one weight per index.
        if len(content) == 3 and content[2].is_floating_point() and content[2].shape == content[0].shape:
            names[2] = "weights"
        return dict(zip(names, map(_array, content), strict=False))
    raise TraceError("expected a tensor, (indices, offsets[, weights or lengths]) or a dict of tensors")


def read(path: Path, source: Source, limit: int) -> Raw:
    if path.suffix.lower() != ".gz":
        return arrays.interpret(_named(_load(path), source), source, limit)
    # Unpacked to a temporary file, so that only the chosen table comes into memory.
    with gzip.open(path) as packed, tempfile.NamedTemporaryFile(suffix=".pt") as unpacked:
        _is_zip(packed.peek(4))
        while block := packed.read(2**24):
            check_size(max(path.stat().st_size, unpacked.tell() + len(block)), MAX_BYTES, "a .pt.gz file")
            unpacked.write(block)
        unpacked.flush()
        return read(Path(unpacked.name), source, limit)
