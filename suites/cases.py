"""What is measured, as plain picklable values. Needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from suites.store.schema import Row

PRESETS = ("smoke", "default", "full")
PHASES = ("forward", "backward", "double_backward", "step")
DTYPE_BYTES = {"float32": 4, "float64": 8, "float16": 2, "bfloat16": 2}
INDEX_DTYPES = ("int64", "int32")
BATCHES = 4  # index batches that take turns, so that no cache or branch predictor learns one

Option = str | int | float | bool


@dataclass(frozen=True, eq=False)
class Trace:
    """Lookups in their recorded order."""

    indices: np.ndarray  # 1-D int64
    offsets: np.ndarray | None = None  # int64: where each bag starts, without a closing entry
    weights: np.ndarray | None = None  # one sample weight per index


@dataclass(frozen=True)
class Workload:
    """A table and the indices into it. The name identifies it: unlike workloads get unlike names."""

    name: str
    rows: int
    dim: int
    lookups: int  # per batch; a trace gives up to BATCHES successive windows of this length
    zipf: float | None = None  # None is uniform
    support: int | None = None  # draw from only this many rows, spread over the table
    hot_share: float = 0.0  # this share of the lookups goes to one row
    bag_size: int = 32  # unless the trace has bags of its own
    ragged: bool = False  # bag sizes vary around bag_size
    trace: Trace | None = None


@dataclass(frozen=True)
class Case:
    """One race. Each key of `options` is a result column."""

    suite: str
    workload: Workload
    phase: str
    dtype: str = "float32"
    index_dtype: str = "int64"
    options: Mapping[str, Option] = field(default_factory=dict, hash=False)

    @property
    def id(self) -> str:
        options = ",".join(k if v is True else f"{k}={v}" for k, v in sorted(self.options.items()))
        parts = (self.suite, self.workload.name, options, self.phase, self.dtype, self.index_dtype)
        return "/".join(filter(None, parts))

    def columns(self) -> Row:
        load = self.workload
        return {
            "suite": self.suite,
            "case": self.id,
            "workload": load.name,
            "phase": self.phase,
            "dtype": self.dtype,
            "index_dtype": self.index_dtype,
            "rows": load.rows,
            "dim": load.dim,
            "lookups": load.lookups,
            "zipf": load.zipf,
            **self.options,
        }


@dataclass(frozen=True)
class Request:
    """What the user asked a suite for."""

    preset: str = "default"
    device_type: str = "cpu"
    workload: Workload | None = None  # a trace or custom shape, which replaces the preset's workloads
    device_bytes: int | None = None  # the memory of the smallest device in use, if it is known
