""".npy and .npz files, read in parts and never unpickled."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from suites.inputs.traces import arrays, graphs, replays
from suites.inputs.traces.trace import Raw, TraceError, check_size
from suites.model.traces import Source

_WINDOW_BYTES = 2**12  # elements this close together share one read


class _Npy:
    """One array in a seekable stream. np.load would unpack all of an .npz member."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        version = npy.read_magic(stream)[0]
        read_header = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(stream)
        self._stream, self._start, self.size, self.flat = stream, stream.tell(), math.prod(self.shape), self
        promised = self.size * self.dtype.itemsize
        if not self.dtype.hasobject and size - self._start < promised:
            raise TraceError(f"truncated: an array has {size - self._start:,} of its {promised:,} bytes")

    def _stored(self, start: int, count: int) -> np.ndarray:
        self._stream.seek(self._start + start * self.dtype.itemsize)
        return np.frombuffer(self._stream.read(count * self.dtype.itemsize), self.dtype)

    def __getitem__(self, part: slice) -> np.ndarray:
        if self.dtype.hasobject:
            raise TraceError("it holds pickled Python objects, which are never loaded; save a numeric array")
        wanted = range(self.size)[part]
        if not wanted or (wanted.step == 1 and not self._fortran):
            return self._stored(wanted.start, len(wanted))
        places = np.arange(wanted.start, wanted.stop, wanted.step)
        if self._fortran:
            places = np.ravel_multi_index(np.unravel_index(places, self.shape), self.shape, order="F")
        order, found = np.argsort(places, kind="stable"), np.empty(len(places), self.dtype)
        windows = places[order] * self.dtype.itemsize // _WINDOW_BYTES
        for group in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
            first, last = places[group[0]], places[group[-1]]
            found[group] = self._stored(first, last + 1 - first)[places[group] - first]
        return found


def read_npy(path: Path, source: Source, limit: int) -> Raw:
    with path.open("rb") as stream:
        return arrays.interpret({"indices": _Npy(stream, path.stat().st_size)}, source, limit)


def read_npz(path: Path, source: Source, limit: int) -> Raw:
    with zipfile.ZipFile(path) as archive, ExitStack() as streams:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        stored = {m.filename[:-4]: _Npy(streams.enter_context(archive.open(m)), m.file_size) for m in members}
        if stored and not (stored := {k: v for k, v in stored.items() if not k.startswith(replays.PREFIX)}):
            raise TraceError("this recording has no embedding table; race its calls with --replay")
        is_sparse = stored.keys() >= {"format", "shape", "data"} and not source.columns
        if is_sparse and stored["format"][:1].astype(str)[0] != "csr":  # only CSR's rows lie in order
            from scipy.sparse import load_npz  # slow to import

            check_size(sum(m.file_size for m in members), graphs.MAX_BYTES, "a sparse matrix other than CSR")
            return graphs.rows_as_bags(load_npz(path).tocoo(), source, limit)
        return arrays.interpret(stored, source, limit)
