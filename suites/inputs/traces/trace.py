"""A trace before its ids are checked, and the limits on its size."""

import struct
import tokenize
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

MAX_BYTES = 16 * 2**30  # of a torch file that cannot be mapped; a streamed format has no limit
MAX_LOOKUPS = 2**24  # and as many bags
_DAMAGE = (EOFError, RuntimeError, ValueError, BadZipFile, zlib.error, struct.error, tokenize.TokenError)


class TraceError(ValueError):
    """A trace cannot be used. The message names the cause."""


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading `path` becomes a TraceError that names it."""
    try:
        yield
    except TraceError as error:
        raise TraceError(f"{path}: {error}") from error
    except MemoryError as error:
        raise TraceError(f"{path}: out of memory; lower --lookups, or save a part") from error
    except (*_DAMAGE, pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or f"truncated or damaged ({' '.join(str(error).split())})"
        raise TraceError(f"{path}: {cause}") from error


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise TraceError(f"{what} is read whole, and is over the limit of {limit >> 20:,} MiB; save a part")


def check_bags(count: int) -> None:
    if count > MAX_LOOKUPS:
        raise TraceError(f"the lookups span over {MAX_LOOKUPS:,} bags; save them without the empty ones")


@dataclass
class Raw:
    """What a reader found: numbers of any dtype, or text, one entry per lookup."""

    ids: np.ndarray | pa.ChunkedArray
    offsets: np.ndarray | None = None
    bag_labels: np.ndarray | pa.ChunkedArray | None = None
    weights: np.ndarray | pa.ChunkedArray | None = None
    lines: np.ndarray | None = None  # of each bag if there are offsets, else of each lookup
    cut_short: bool = False
    rows: int | None = None
    dim: int | None = None
    notes: list[str] = field(default_factory=list)
    more: list["Raw"] = field(default_factory=list)  # the file's other tables, under --table all

    def place(self, position: int | np.integer) -> str:
        if self.lines is None:
            return f"entry {position}"
        row = position if self.offsets is None else np.searchsorted(self.offsets, position, "right") - 1
        return f"line {self.lines[row]}"
