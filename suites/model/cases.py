"""What is measured, as plain picklable values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from suites.model.measurement import Row

SIZES = ("smoke", "default", "full")  # the presets that a suite's `cases` is asked for
EDGES_PRESET = "edges"
PRESETS = (*SIZES, "gate", "survey", EDGES_PRESET)
PHASES = ("forward", "backward", "double_backward", "step")
DTYPE_BYTES = {"float32": 4, "float64": 8, "float16": 2, "bfloat16": 2}
INDEX_DTYPES = ("int64", "int32")
BATCHES = 4  # index batches that take turns, so that no cache or branch predictor learns one

Option = str | int | float | bool


@dataclass(frozen=True, eq=False)
class Lookups:
    """Indices in their order: one batch, or all of a trace."""

    indices: np.ndarray  # 1-D int64
    offsets: np.ndarray | None = None  # int64: where each bag starts, without a closing entry
    weights: np.ndarray | None = None  # one sample weight per index
    # Of a recorded call. Its indices keep their axes, with one entry along those that are expanded.
    table_shape: tuple[int, ...] = ()
    index_shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class RecordedCall:
    """How a model made a lookup, apart from its sizes and indices."""

    op: str
    site: str  # the module that owns the table, or the source line
    table: int | None  # its number among the recording's tables
    dim: int
    dtype: str
    index_dtype: str
    options: tuple[tuple[str, Option], ...]
    learns: bool  # it has a backward
    weights_learn: bool
    sparse: bool
    subscript: bool  # written as x[index] or index_put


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
    distinct: bool = False  # no row comes twice in a batch
    bag_size: int = 32  # unless the trace has bags of its own
    ragged: bool = False  # bag sizes vary around bag_size
    trace: Lookups | None = None
    source: str = "preset"  # or the user's "shape" or "trace"
    tables: tuple["Workload", ...] = ()  # where there are several, each with its own shape and indices
    calls: int = 1  # successive batches that make one step, as under gradient accumulation
    batches: tuple[Lookups, ...] = ()  # in place of a trace, where each call's own bounds matter
    call: RecordedCall | None = None  # where the batches replay a recording
    recorded_calls: int = 0
    edge: bool = False  # one of catalog/ops/edges, which is checked and not timed

    @classmethod
    def of_tables(cls, name: str, tables: Sequence["Workload"], calls: int = 1) -> "Workload":
        """Its rows and lookups are the tables' sums, and its width is the widest."""
        rows, lookups = sum(table.rows for table in tables), sum(table.lookups for table in tables)
        dim, source = max(table.dim for table in tables), tables[0].source
        return cls(name, rows, dim, lookups, source=source, tables=tuple(tables), calls=calls)

    def data(self) -> list[Lookups]:
        """All of the user's indices that it holds."""
        own = [*([self.trace] if self.trace else []), *self.batches]
        return own + [lookups for table in self.tables for lookups in table.data()]

    def without_data(self) -> "Workload":
        return replace(self, trace=None, batches=(), tables=tuple(t.without_data() for t in self.tables))


@dataclass(frozen=True)
class Case:
    """One problem, which every implementation gets alike. Each key of `options` is a result column."""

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
            "zipf": load.zipf,
            "ragged": load.ragged,
            "tables": len(load.tables) or 1,
            "calls": load.calls,
            "workload_source": load.source,
            **self._as_recorded(),
            **self.options,
        }

    def _as_recorded(self) -> Row:
        if not (call := self.workload.call):
            return {}
        spelling = (
            "torch-sparse" if "sparse" in self.options else "torch-indexing" if call.subscript else "torch"
        )
        return {"site": call.site, "recorded_calls": self.workload.recorded_calls, "recorded_impl": spelling}


@dataclass(frozen=True)
class Task:
    """A case, and the implementations to measure on it."""

    case: Case
    impls: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    """What the user asked a suite for."""

    preset: str = "default"
    device_type: str = "cpu"
    workload: Workload | None = None  # a trace or custom shape, which replaces the preset's workloads
    device_bytes: int | None = None  # the memory of the smallest device in use, if it is known
