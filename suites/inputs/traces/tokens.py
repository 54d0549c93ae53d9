"""Bare token ids: nanoGPT's and OLMo's, llm.c's after their header, and Megatron's beside their index."""

from pathlib import Path

import numpy as np

from suites.inputs.traces import columns
from suites.inputs.traces.trace import Raw, TraceError
from suites.model.traces import Source

DTYPES = ("uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64")
_MEGATRON = dict(zip((1, 2, 3, 4, 5, 8, 9, 10), DTYPES, strict=True))
_TYPE_BYTE = {b"MMIDID": 17, b"TNTIDX": 16}  # of an index, by how it starts
_LLMC, _LLMC_HEADER = {20240520: "uint16", 20240801: "uint32"}, 1024


def _declared(path: Path, head: bytes) -> tuple[str | None, int]:
    """The tokens' type if the file or its index gives it, and the byte where they start."""
    if (index := path.with_suffix(".idx")).is_file():
        start = np.fromfile(index, np.uint8, 18).tobytes()
        if start[:6] in _TYPE_BYTE:
            if len(start) < 18 or start[_TYPE_BYTE[start[:6]]] not in _MEGATRON:
                raise TraceError(f"{index.name} is truncated, or its tokens are not integers")
            return _MEGATRON[start[_TYPE_BYTE[start[:6]]]], 0
    magic, count = int.from_bytes(head[:4], "little"), int.from_bytes(head[8:12], "little")
    if dtype := _LLMC.get(magic):
        if path.stat().st_size != _LLMC_HEADER + count * np.dtype(dtype).itemsize:
            raise TraceError(f"truncated or damaged: llm.c's header promises {count:,} {dtype} tokens")
        return dtype, _LLMC_HEADER
    if magic // 10_000 == 2024 and head[256:] == bytes(_LLMC_HEADER - 256):
        raise TraceError("this is an llm.c checkpoint or evaluation file, not one of its token files")
    return None, 0


def _check_uint16(path: Path, head: bytes) -> None:
    """Wider tokens, read as uint16, have next to nothing in every second place."""
    halves = np.frombuffer(head[: len(head) // 4 * 4], "<u2").reshape(-1, 2).astype(int)
    if len(halves) >= 4 and halves[:, 1].max() < 8 and halves[:, 0].max() > 16 * halves[:, 1].max():
        likely = "uint32" if halves[1::2].any() else "int64"
        raise TraceError(f"the tokens look wider than uint16; give their type, as in --trace-dtype {likely}")
    if path.suffix.lower() == ".npy":
        raise TraceError("it has no NumPy header; for bare tokens, give their type with --trace-dtype")


def read(path: Path, source: Source, limit: int) -> Raw:
    columns.refuse(source, "bare tokens", *columns.FLAGS, "table", "list_separator")
    head = np.fromfile(path, np.uint8, _LLMC_HEADER).tobytes()
    if head[:6] in _TYPE_BYTE:
        raise TraceError(f"this is Megatron's index; give --trace the {path.stem}.bin beside it")
    if head.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PAR1", b"ARROW1")):
        raise TraceError("these are not bare tokens; end its name in .npy, .npz, .pt, .parquet or .arrow")
    declared, start = _declared(path, head)
    if declared and source.trace_dtype not in (None, declared):
        raise TraceError(f"its header or index says that the tokens are {declared}; leave out --trace-dtype")
    if not (name := declared or source.trace_dtype):
        _check_uint16(path, head)
    dtype = np.dtype(name or "uint16").newbyteorder("<")
    count, rest = divmod(path.stat().st_size - start, dtype.itemsize)
    if rest:
        raise TraceError(f"truncated, or not {dtype.name}: its size is no multiple of {dtype.itemsize} bytes")
    note = f"{name} tokens" if name else "uint16 assumed; --trace-dtype gives another width"
    ids = np.fromfile(path, dtype, min(count, limit), offset=start)
    return Raw(ids, cut_short=count > limit, notes=[note])
