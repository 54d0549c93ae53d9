"""Choosing a file's reader, and checking what it found."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from suites.inputs.traces import columns, graphs, json_files, numpy_files, tables, text, tokens, values
from suites.inputs.traces.trace import MAX_LOOKUPS, Raw, TraceError, explained
from suites.model.traces import Source, Trace

Reader = Callable[[Path, Source, int], Raw]

_BINARY: dict[str, Reader] = {
    ".npy": numpy_files.read_npy,
    ".npz": numpy_files.read_npz,
    ".bin": tokens.read,
    **dict.fromkeys((".parquet", ".pq"), tables.read_parquet),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), tables.read_arrow),
}
_FOREIGN = ".xlsx .xls .ods .pkl .pickle .zip .tar .tgz .xz .7z .h5 .hdf5 .safetensors .tfrecord .avro .orc"
_JSON = re.compile(r'[\[\s]*\{\s*"|\[[\[\s]*\d+,')


def _reader(path: Path, source: Source) -> Reader:
    if not path.is_file():
        raise TraceError("not a regular file; give one data file" if path.exists() else "no such file")
    if not (head := np.fromfile(path, np.uint8, 64).tobytes()):
        raise TraceError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise TraceError("this is a Git LFS pointer, not the data; run `git lfs pull`")
    packed = path.suffix.lower() in text.CODECS
    suffix = (Path(path.stem) if packed else path).suffix.lower()
    if suffix in (".pt", ".pth"):
        from suites.inputs.traces import torch_files  # no other format needs torch

        return torch_files.read
    if suffix in _FOREIGN.split():
        raise TraceError(f"{suffix} is not read; unpack it, or save the ids as CSV, Parquet or .npy")
    if packed and (suffix in _BINARY or source.trace_dtype):
        raise TraceError("unpack it first; only .pt, JSON and text files are read packed")
    lacks_header = suffix == ".npy" and not b"\x93NUMPY".startswith(head[:6])
    if lacks_header or head.startswith((b"MMIDIDX", b"TNTIDX")):
        return tokens.read
    if head.startswith(b"\x1f\x8b\x08") and not packed:
        raise TraceError("it is gzipped; unpack it, or add .gz to its name")
    if suffix in _BINARY:
        return _BINARY[suffix]
    with text.opened(path) as stream:
        start = stream.read(64).lstrip()
    if re.match("%+matrixmarket", start.lower()):
        return graphs.read_matrix_market
    if suffix == ".mtx" and not source.data_from:  # its first row may be the size or an edge
        raise TraceError("it has no %%MatrixMarket banner; give its first edge's line with --data-from")
    if suffix in (".json", ".jsonl", ".ndjson") or (_JSON.match(start) and not source.list_separator):
        return json_files.read
    is_bare = source.trace_dtype and suffix not in (".csv", ".tsv", ".txt")
    return tokens.read if is_bare else text.read  # Criteo's day_0 and MovieLens's u.data are text too


def _checked(raw: Raw, name: str, remap: bool, rows: int | None) -> Trace:
    if not (count := len(raw.ids)):
        raise TraceError("it holds no lookups")
    indices, bags, weights = values.numbers(raw, remap)
    if not (needed := int(indices.max()) + 1):
        raise TraceError("it holds no lookups: every id is empty")
    rows = rows or (None if remap else raw.rows) or needed
    if needed > rows:
        fix = f"use --rows {needed} or more" + ("" if remap else ", or --remap")
        raise TraceError(f"{raw.place(indices.argmax())}: id {needed - 1} is outside {rows:,} rows; {fix}")

    kept, offsets = np.flatnonzero(indices >= 0), raw.offsets
    if bags is not None:
        offsets = np.append(0, np.bincount(bags[kept], minlength=bags.max() + 1).cumsum())
        kept = kept[np.argsort(bags[kept], kind="stable")]
    elif offsets is not None:
        offsets = offsets[: np.searchsorted(offsets, count) + 1] if raw.cut_short else offsets
        offsets = np.searchsorted(kept, offsets)
    if len(kept) < count:
        raw.notes.append(f"empty ids left out: {count - len(kept):,}")
    if raw.cut_short:
        raw.notes.append("the run needs only this much of the file")
    weights = None if weights is None else weights[kept]
    return Trace(name, indices[kept], offsets, weights, rows, raw.dim, tuple(raw.notes))


def read(source: Source, lookups: int = MAX_LOOKUPS, rows: int | None = None) -> Trace:
    """The first `lookups` lookups of the file and columns that `source` names.

    They are for a table of `rows` rows, or by default of as many as they need.
    """
    return read_tables(source, lookups, rows)[0]


def read_tables(source: Source, lookups: int = MAX_LOOKUPS, rows: int | None = None) -> list[Trace]:
    """As `read`, for the table that `source` chooses or, if that is "all", for each that has lookups."""
    path, pool = Path(source.trace).expanduser(), pa.default_memory_pool()
    # Arrow's own pool keeps what it frees, which adds half to the peak.
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        with explained(path):
            if (reader := _reader(path, source)) is not text.read:
                columns.refuse(source, "a file that is no text table", "data_from")
            raw = reader(path, source, min(lookups, MAX_LOOKUPS))
            used = [table for table in (raw, *raw.more) if len(table.ids)] or [raw]
            return [_checked(table, path.name, source.remap, rows) for table in used]
    finally:
        pa.set_memory_pool(pool)
