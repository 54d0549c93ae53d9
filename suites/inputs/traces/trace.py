"""A trace before its ids are checked, and the limits on its size."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa

MAX_BYTES = 16 * 2**30  # of a torch file that cannot be mapped; a streamed format has no limit
MAX_LOOKUPS = 2**24  # and as many bags

Cells: TypeAlias = np.ndarray | pa.ChunkedArray


class TraceError(ValueError):
    """A trace cannot be used. The message names the cause."""


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise TraceError(f"{what} is read whole, and is over the limit of {limit >> 20:,} MiB; save a part")


def check_bags(count: int) -> None:
    if count > MAX_LOOKUPS:
        raise TraceError(
            f"the lookups to read span over {MAX_LOOKUPS:,} bags; save it without the empty ones"
        )


@dataclass
class Raw:
    """What a reader found: numbers of any dtype, or text, one entry per lookup."""

    ids: Cells
    offsets: np.ndarray | None = None
    bag_labels: Cells | None = None
    weights: Cells | None = None
    lines: np.ndarray | None = None  # of each bag if there are offsets, else of each lookup
    rows: int | None = None
    dim: int | None = None
    cut_short: bool = False
    notes: list[str] = field(default_factory=list)
    more: list["Raw"] = field(default_factory=list)  # the file's other tables, under --table all

    def place(self, position: int | np.integer) -> str:
        if self.lines is None:
            return f"entry {position}"
        row = position if self.offsets is None else np.searchsorted(self.offsets, position, "right") - 1
        return f"line {self.lines[row]}"
