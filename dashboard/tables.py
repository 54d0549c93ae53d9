"""Result rows for reading and for download."""

from typing import Any

import numpy as np
import pandas as pd

from dashboard.words import MB

# column: its heading, and the factor that gives the heading's unit
_SHOWN = {
    "impl": ("implementation", None),
    "time_median_s": ("time (ms)", 1e3),
    "time_low_s": ("low (ms)", 1e3),
    "time_high_s": ("high (ms)", 1e3),
    "base_time_s": ("base (ms)", 1e3),
    "head_time_s": ("head (ms)", 1e3),
    "floor_s": ("floor (ms)", 1e3),
    "speedup": ("speed-up (×)", 1),
    "floor_share": ("of the floor (%)", 100),
    "peak_bytes": ("peak (MB)", 1 / MB),
    "process_peak_bytes": ("process growth (MB)", 1 / MB),
    "output_bytes": ("output (MB)", 1 / MB),
    "index_bytes": ("indices (MB)", 1 / MB),
    "memory_ratio": ("of stock's peak (×)", 1),
    "rel_error": ("relative error", 1),
    "ratio": ("head ÷ base", 1),
    "ratio_low": ("low", 1),
    "ratio_high": ("high", 1),
    "deterministic_repeat": ("same on repeat", None),
    "deterministic_process": ("in a fresh process", None),
    "deterministic_threads": ("on other thread counts", None),
    "deterministic_devices": ("on CPU and GPU", None),
}


def readable(rows: pd.DataFrame) -> pd.DataFrame:
    """Plain headings with units. Numbers stay numbers, so that they sort."""
    shown = {}
    for name, values in rows.items():
        heading, factor = _SHOWN.get(str(name), (str(name).replace("_", " "), None))
        if factor:
            values = values.astype(float) * factor
        elif pd.api.types.infer_dtype(values) == "boolean":
            values = values.map({True: "yes", False: "no"})
        shown[heading] = values if values.dtype.kind in "fi" and values.notna().any() else _text(values)
    return pd.DataFrame(shown)


def _text(values: pd.Series) -> pd.Series:
    return values.astype("string").fillna("")


def to_csv(rows: pd.DataFrame) -> bytes:
    """In the stored units, with no cell that a spreadsheet would run as a formula."""
    return rows.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\r\n").encode()


def _inert(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | list):
        cell = " ".join(map(str, cell))
    if isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r", "\n")):
        return f"'{cell}"
    return cell
