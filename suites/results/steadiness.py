"""Which rows of a run were not timed cleanly."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

BUSY_SHARE = 0.25  # of a row's samples that waited for a core
SCATTER = 1.5  # the 90th percentile of its samples over the 10th


def is_busy(rows: "pd.DataFrame", share: float = BUSY_SHARE) -> "pd.Series":
    samples = rows["samples_s"].map(len, na_action="ignore").astype(float)
    return rows["contended_samples"].astype(float) > share * samples


def is_swamped(rows: "pd.DataFrame") -> "pd.Series":
    """So busy that the median is itself a sample that waited."""
    return is_busy(rows, 0.5)


def scatters(rows: "pd.DataFrame") -> "pd.Series":
    """A neighbour that takes the cache or the memory bus, or a hypervisor, shows only in the samples."""
    return rows["samples_s"].map(_scatter, na_action="ignore").astype(float) > SCATTER


def drifts(rows: "pd.DataFrame") -> "pd.Series":
    return rows["drift"].notna()


def throttled(rows: "pd.DataFrame") -> "pd.Series":
    return rows["throttled_samples"].astype(float) > 0


def shared_gpu(rows: "pd.DataFrame") -> "pd.Series":
    return rows["other_processes"].astype(float) > 0


def quick_s(rows: "pd.DataFrame") -> "pd.Series":
    """The 10th percentile of each row's samples. Other work only adds time, so these met the least of it."""
    return rows["samples_s"].map(lambda samples: _ends(samples)[0], na_action="ignore").astype(float)


def _scatter(samples: Any) -> float:
    low, high = _ends(samples)
    return float(high / low) if low else 1.0


def _ends(samples: Any) -> Any:
    """The 10th and 90th percentiles by the nearest rank, so that one stray sample of eight is neither."""
    ordered, cut = sorted(samples) or [np.nan], round(0.1 * max(len(samples) - 1, 0))
    return ordered[cut], ordered[-1 - cut]
