"""Result rows for reading and for download."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dashboard import labels

_READ_MOST = (
    *("status", "time_median_s", "speedup", "peak_bytes", "deterministic", "rel_error"),
    *("suite", "phase", "dtype", "index_dtype", "rows", "dim", "lookups", "bags"),
)


def readable(rows: pd.DataFrame) -> pd.DataFrame:
    """Plain headings with units. Numbers stay numbers, so that they sort."""
    shown = {}
    for name, values in rows.items():
        heading, factor = labels.heading(str(name))
        if factor:
            values = values.astype(float) * factor
        elif pd.api.types.infer_dtype(values) == "boolean":
            values = values.map({True: "yes", False: "no"})
        shown[heading] = values if values.dtype.kind in "fi" and values.notna().any() else _text(values)
    return pd.DataFrame(shown)


def _text(values: pd.Series) -> pd.Series:
    return values.astype("string").fillna("")


def to_csv(rows: pd.DataFrame, first: Sequence[str] = ()) -> bytes:
    """In the stored units, with no cell that a spreadsheet would run as a formula.

    The case and the implementation lead, then the columns `first`, then the other figures that pages show.
    """
    order = dict.fromkeys(["case", "impl", *first, *_READ_MOST, *rows.columns])
    rows = rows[[name for name in order if name in rows]]
    return rows.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\r\n").encode()


def _inert(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | list):
        cell = " ".join(map(str, cell))
    if isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r", "\n")):
        return f"'{cell}"
    return cell
