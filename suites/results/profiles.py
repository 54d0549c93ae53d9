"""Profiles that explain a row's time and memory."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from suites.results.words import count

KERNELS, MEMORY, TRACE = "kernels.parquet", "memory.parquet", "trace.json"
OUTSIDE, LOST = "outside", "lost"  # the kinds of the two rows that are no op, stage or kernel


class Profile(NamedTuple):
    """One call. docs/profiling.md explains the columns."""

    kernels: pd.DataFrame
    memory: pd.DataFrame
    trace: Path

    @property
    def on_host(self) -> pd.DataFrame:
        """The ops, the stages and the time outside them, the longest first."""
        return self._of("op", "stage", OUTSIDE)

    @property
    def on_gpu(self) -> pd.DataFrame:
        return self._of("kernel")

    @property
    def outside(self) -> tuple[float, float] | None:
        """The seconds outside torch's ops, and those of the whole call. None if they were not stored."""
        rows = self._of(OUTSIDE)
        return (rows["self_time_s"].sum(), rows["total_time_s"].sum()) if len(rows) else None

    @property
    def loss(self) -> str | None:
        """Says so if fewer kernels were recorded than launched."""
        lost = int(self._of(LOST)["launches"].sum())
        return f"the profiler lost {count(lost, 'kernel')} of this call" if lost else None

    def _of(self, *kinds: str) -> pd.DataFrame:
        return self.kernels[self.kernels["kind"].isin(kinds)].sort_values("self_time_s", ascending=False)


def read(folder: Path) -> Profile:
    """The profile that `--profile` stored in `folder` for one implementation of one case."""
    return Profile(pd.read_parquet(folder / KERNELS), pd.read_parquet(folder / MEMORY), folder / TRACE)
