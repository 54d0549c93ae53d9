"""Profiles that explain a row's time and memory. Reading one needs no torch."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

if TYPE_CHECKING:
    from suites.trial import Trial

KERNELS, MEMORY, TRACE = "kernels.parquet", "memory.parquet", "trace.json"


class Profile(NamedTuple):
    """One call. docs/profiling.md explains the columns."""

    kernels: pd.DataFrame
    memory: pd.DataFrame
    trace: Path


def read(folder: Path) -> Profile:
    return Profile(pd.read_parquet(folder / KERNELS), pd.read_parquet(folder / MEMORY), folder / TRACE)


def profile(trial: Trial, folder: Path) -> Path:
    """Profile one call into a new sub-folder of `folder`, and return that."""
    from suites.profiling.capture import capture

    target = folder / _folder_name(f"{trial.case.id}/{trial.impl.name}")
    target.mkdir(parents=True, exist_ok=True)
    kernels, memory = capture(trial, target / TRACE)
    kernels.to_parquet(target / KERNELS, index=False)
    memory.to_parquet(target / MEMORY, index=False)
    return target


def _folder_name(label: str) -> str:
    """Readable, yet safe and distinct whatever a trace or a plug-in is called."""
    digest = hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', label)[:160]}-{digest}"
