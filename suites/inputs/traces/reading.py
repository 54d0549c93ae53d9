"""Choosing a file's reader, and checking what it found."""

import struct
import tokenize
import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from suites.inputs.traces import numpy_files, parquet, text, values
from suites.inputs.traces.trace import MAX_LOOKUPS, Raw, TraceError, check_size
from suites.model.traces import Source, Trace

Reader = Callable[[Path, Source, int], Raw]

_READERS: dict[str, Reader] = {
    ".npy": numpy_files.read_npy,
    ".npz": numpy_files.read_npz,
    ".bin": numpy_files.read_bin,
    ".parquet": parquet.read,
    ".pq": parquet.read,
}
_FOREIGN = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".zip", ".h5", ".safetensors")
_DAMAGE = (EOFError, RuntimeError, ValueError, BadZipFile, zlib.error, struct.error, tokenize.TokenError)


def _reader(path: Path) -> Reader:
    name = path.name.lower()
    suffix, packed = Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")
    if suffix in (".pt", ".pth"):
        from suites.traces import torch_files  # no other format needs torch

        return torch_files.read_gzipped if packed else torch_files.read
    if suffix in _FOREIGN:
        raise TraceError(f"{suffix} is not read; use .npy, .npz, .pt, .pt.gz, .bin, parquet, CSV or TSV")
    if packed and suffix in _READERS:
        raise TraceError("unpack it first; only .pt and text files are read through gzip")
    return _READERS.get(suffix, text.read)  # Criteo's day_0 and MovieLens's u.data are text too


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise TraceError("not a regular file" if path.exists() else "no such file")
    check_size(path.stat().st_size)
    with path.open("rb") as stream:
        head = stream.read(64)
    if not head:
        raise TraceError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise TraceError("this is a Git LFS pointer, not the data; run `git lfs pull`")


def _checked(raw: Raw, name: str, remap: bool, rows: int | None) -> Trace:
    if not len(raw.ids):
        raise TraceError("it holds no lookups")
    indices = values.ids(raw, remap)
    present = indices >= 0
    kept = np.flatnonzero(present)
    if not len(kept):
        raise TraceError("it holds no lookups: every id is empty")
    needed = int(indices.max()) + 1
    rows = rows or (None if remap else raw.rows) or needed
    if needed > rows:
        fix = f"use --rows {needed} or more" + ("" if remap else ", or --remap")
        raise TraceError(
            f"{raw.place(int(indices.argmax()))}: id {needed - 1} is outside {rows:,} rows; {fix}"
        )

    offsets = None
    if raw.bag_labels is not None:
        bags = values.bag_numbers(raw.bag_labels, raw)
        kept = kept[np.argsort(bags[kept], kind="stable")]
        offsets = np.append(0, np.cumsum(np.bincount(bags[kept], minlength=bags.max() + 1)))
    elif raw.offsets is not None:
        ends = raw.offsets
        if raw.cut_short:
            ends = np.append(ends[ends < len(indices)], len(indices))
        offsets = np.searchsorted(kept, ends).astype(np.int64)
    weights = None if raw.weights is None else values.weights(raw.weights, raw, present)[kept]

    if len(kept) < len(indices):
        raw.notes.append(f"empty ids left out: {len(indices) - len(kept):,}")
    if raw.cut_short:
        raw.notes.append("the run needs only this much of the file")
    return Trace(name, indices[kept], offsets, weights, rows, raw.dim, tuple(raw.notes))


def read(source: Source, lookups: int = MAX_LOOKUPS, rows: int | None = None) -> Trace:
    """The file's first `lookups` lookups, for a table of `rows` rows (by default, as many as it needs)."""
    path = Path(source.trace).expanduser()
    try:
        _check_file(path)
        raw = _reader(path)(path, source, min(lookups, MAX_LOOKUPS))
        return _checked(raw, path.name, source.remap, rows)
    except TraceError as error:
        raise TraceError(f"{path}: {error}") from error
    except (*_DAMAGE, pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({' '.join(str(error).split())})"
        raise TraceError(f"{path}: {cause}") from error
