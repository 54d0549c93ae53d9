"""A trace before its ids are checked, and the limits on its size."""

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
