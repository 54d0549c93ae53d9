"""Which rows of a run were not timed cleanly."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

BUSY_SHARE = 0.25  # of a row's samples that waited for a core
SCATTER = 1.5  # the 90th percentile of its samples over the 10th


def is_busy(rows: "pd.DataFrame") -> "pd.Series":
    samples = rows["samples_s"].map(len, na_action="ignore").astype(float)
    return rows["contended_samples"].astype(float) > BUSY_SHARE * samples


def scatters(rows: "pd.DataFrame") -> "pd.Series":
    """A neighbour that takes the cache or the memory bus, or a hypervisor, shows only in the samples."""
    return rows["samples_s"].map(_scatter, na_action="ignore").astype(float) > SCATTER


def drifts(rows: "pd.DataFrame") -> "pd.Series":
    return rows["drift"].notna()


def _scatter(samples: Any) -> float:
    if len(samples) < 2:
        return 1.0
    low, high = np.percentile(samples, [10, 90], method="nearest")  # one stray sample of eight is no scatter
    return float(high / low) if low else 1.0
