"""A trace file: how to read it, and what it held."""

import hashlib
from dataclasses import dataclass

import numpy as np

ALL_TABLES = "all"


@dataclass(frozen=True)
class Source:
    """One field per flag. A column or a table is a name, or a number from 0."""

    trace: str
    table: str | None = None
    index_column: str | None = None
    bag_column: str | None = None
    weight_column: str | None = None
    remap: bool = False
    trace_dtype: str | None = None
    list_separator: str | None = None
    data_from: int | None = None  # a text table's first line of data, from 1

    @property
    def columns(self) -> dict[str, str]:
        """The chosen columns by role: "index", "bag" and "weight"."""
        given = {"index": self.index_column, "bag": self.bag_column, "weight": self.weight_column}
        return {role: column.strip() for role, column in given.items() if column is not None}

    @property
    def lines_are_bags(self) -> bool:
        return self.columns.get("index", "").endswith(":")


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
