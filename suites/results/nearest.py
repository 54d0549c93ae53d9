"""The measured cases that are most like a reader's own shape."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from suites.model.config import as_flags
from suites.model.measurement import MEASURED

SIZES = ("rows", "dim", "lookups", "bag_size")
OTHER_DTYPE = 2  # counts as a size that is off by this factor, which is what 16 against 32 bits does to bytes
COLUMNS = (  # that `cases` reads
    *("case", "suite", "suite_kind", "phase", "status", "time_median_s", "dtype", "index_dtype"),
    *("rows", "dim", "lookups", "bags", "hottest_share", "layout", "mode", "sparse"),
    *("padding_idx", "scale_grad_by_freq", "max_norm"),
)


@dataclass(frozen=True)
class Shape:
    op: str
    rows: int
    dim: int
    lookups: int
    dtype: str
    bag_size: int | None = None

    @property
    def flags(self) -> list[str]:
        """Those of a run that measures it."""
        return as_flags({"suite": self.op, **{name: getattr(self, name) for name in (*SIZES, "dtype")}})


def with_bag_size(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(bag_size=(rows["lookups"] / rows["bags"].astype(float)).round())


def cases(rows: pd.DataFrame, shape: Shape) -> pd.DataFrame:
    """One row for each timed case of the shape's op, the nearest first.

    Its `distance` is the product of the factors by which the sizes differ, so 1 is the shape itself.
    Cases with special options count only where the run has no plain one.
    """
    timed = rows["status"].isin(MEASURED) & rows["time_median_s"].notna()
    own = with_bag_size(rows[timed & (rows["suite"] == shape.op) & rows["sparse"].isna()])
    own = own.dropna(subset=["rows", "dim", "lookups"]).drop_duplicates("case")
    special = own[["padding_idx", "scale_grad_by_freq", "max_norm"]].notna().any(axis=1)
    # Other layouts count elements as their lookups, and a shape of one's own counts rows.
    special |= (own["mode"] == "max") | (own["layout"].fillna("rows") != "rows")
    own = own if special.all() else own[~special]
    distance = pd.Series(np.where(own["dtype"] == shape.dtype, 1.0, OTHER_DTYPE), own.index)
    for name in SIZES:
        if size := getattr(shape, name):
            ratio = own[name].astype(float).clip(lower=1) / size
            distance *= np.maximum(ratio, 1 / ratio).fillna(1)  # type: ignore[attr-defined]
    order = ["distance", "index_dtype", "mode", "hottest_share"]  # then int64, sums and the least skew
    return own.assign(distance=distance).sort_values(order, ascending=[True, False, False, True])
