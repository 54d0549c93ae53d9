"""A trace, before and after its ids are checked, and the limits on its size."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

MAX_BYTES = 16 * 2**30
MAX_LOOKUPS = 2**24


class TraceError(ValueError):
    """A trace cannot be used. The message names the cause."""


def check_size(size: int, what: str = "the file") -> None:
    if size > MAX_BYTES:
        raise TraceError(f"{what} is over the limit of {MAX_BYTES / 2**30:g} GiB; save a part of it")


@dataclass
class Raw:
    """What a reader found: numbers of any dtype, or text, one entry per lookup."""

    ids: np.ndarray
    offsets: np.ndarray | None = None
    bag_labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    lines: Sequence[int] | None = None
    rows: int | None = None
    dim: int | None = None
    cut_short: bool = False
    notes: list[str] = field(default_factory=list)

    def place(self, position: int) -> str:
        return f"entry {position}" if self.lines is None else f"line {self.lines[position]}"


@dataclass(frozen=True, eq=False)
class Trace:
    """Checked lookups. `offsets` ends with the number of lookups, so it is one longer than the bags."""

    name: str
    indices: np.ndarray
    offsets: np.ndarray | None
    weights: np.ndarray | None
    rows: int
    dim: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        """The same for the same lookups, whatever file held them."""
        state = hashlib.blake2b(digest_size=8)
        for array in (self.indices, self.offsets, self.weights):
            state.update(b"none" if array is None else b"%d:%b" % (len(array), array.tobytes()))
        return state.hexdigest()

    def summary(self) -> str:
        counts = np.unique(self.indices, return_counts=True)[1]
        bags = "no" if self.offsets is None else f"{len(self.offsets) - 1:,}"
        weighted = "" if self.weights is None else " weighted"
        notes = f" ({'; '.join(self.notes)})" if self.notes else ""
        return (
            f"Read {self.name}: {len(self.indices):,}{weighted} lookups, {bags} bags, "
            f"{len(counts):,} distinct rows of {self.rows:,}, "
            f"hottest share {counts.max() / len(self.indices):.1%}{notes}"
        )
