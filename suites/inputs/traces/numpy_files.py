""".npy, .npz and raw uint16 files, read in parts and never unpickled."""

import math
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from suites.inputs.traces import arrays, columns
from suites.inputs.traces.trace import Raw, TraceError, check_size
from suites.model.traces import Source

_LLMC_MAGIC = struct.pack("<i", 20240520)
_LLMC_HEADER_BYTES = 1024


class _Npy:
    """One array in a seekable stream. np.load would unpack all of an .npz member."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        )
        self.shape, self._fortran, self._dtype = read_header(stream)
        self._stream, self._start, self._count = stream, stream.tell(), math.prod(self.shape)
        promised = self._count * self._dtype.itemsize
        if not self._dtype.hasobject and size - self._start < promised:
            raise TraceError(f"truncated: an array has {size - self._start:,} of its {promised:,} bytes")

    def _stored(self, start: int, stop: int) -> np.ndarray:
        self._stream.seek(self._start + start * self._dtype.itemsize)
        return np.frombuffer(self._stream.read((stop - start) * self._dtype.itemsize), self._dtype)

    def part(self, start: int, stop: int) -> np.ndarray:
        if self._dtype.hasobject:
            raise TraceError("it holds pickled Python objects, which are never loaded; save a numeric array")
        stop = min(stop, self._count)
        if self._fortran and stop > start:
            return self._stored(0, self._count).reshape(self.shape, order="F").flat[start:stop]
        return self._stored(start, stop)


def read_npy(path: Path, source: Source, limit: int) -> Raw:
    with path.open("rb") as stream:
        return arrays.interpret({"indices": _Npy(stream, path.stat().st_size)}, source, limit)


def read_npz(path: Path, source: Source, limit: int) -> Raw:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_size(sum(member.file_size for member in members), "the unpacked file")
        stored = {m.filename.removesuffix(".npy"): _Npy(archive.open(m), m.file_size) for m in members}
        return arrays.interpret(stored, source, limit)


def read_bin(path: Path, source: Source, limit: int) -> Raw:
    """nanoGPT's bare tokens, or llm.c's, which follow a header that counts them."""
    columns.refuse_table(source)
    columns.refuse_columns(source, "a raw .bin file")
    size = path.stat().st_size
    with path.open("rb") as stream:
        head = stream.read(12)
    if head.startswith((npy.MAGIC_PREFIX, b"PK\x03\x04")):
        raise TraceError("this is a NumPy or torch file, not raw uint16; name it .npy, .npz or .pt")
    if size % 2:
        raise TraceError(f"truncated, or not raw uint16: {size:,} bytes is an odd number")
    start = _LLMC_HEADER_BYTES if head.startswith(_LLMC_MAGIC) else 0
    if start and size - start != 2 * (tokens := int.from_bytes(head[8:], "little")):
        raise TraceError(f"truncated, or not uint16: the header promises {tokens:,} tokens")
    count = (size - start) // 2
    return Raw(np.fromfile(path, "<u2", min(count, limit), offset=start), cut_short=count > limit)
