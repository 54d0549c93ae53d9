"""Profiles that explain a row's time and memory."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

KERNELS, MEMORY, TRACE = "kernels.parquet", "memory.parquet", "trace.json"


class Profile(NamedTuple):
    """One call. docs/profiling.md explains the columns."""

    kernels: pd.DataFrame
    memory: pd.DataFrame
    trace: Path


def read(folder: Path) -> Profile:
    return Profile(pd.read_parquet(folder / KERNELS), pd.read_parquet(folder / MEMORY), folder / TRACE)
