"""What the user asked for. A field has its flag's name and default."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

Notify = Callable[[str], object]  # how the layers below the commands tell the user something

ALLOCATORS = ("retained", "system")
DEFAULT_SEED = 0  # of the survey
DEFAULT_THRESHOLD = 0.03
DEFAULT_RETIME, SMOKE_RETIME = 0.2, 1.5  # a smoke run is short, and its small cases are the noisiest
_COLUMN_FLAGS = ("index_column", "bag_column", "weight_column")
TRACE_FLAGS = ("trace", "table", *_COLUMN_FLAGS, "remap", "trace_dtype", "list_separator", "data_from")
DEFAULT_PEAK_TOLERANCE = 0.01
SHAPE_FLAGS = ("rows", "dim", "lookups", "bag_size", "zipf")
DIAGNOSED_STEPS = 20  # GradScaler may skip 16 to bring its scale down to 1


def flag(name: str) -> str:
    return "-k" if name == "keywords" else f"--{name.replace('_', '-')}"


def as_flags(values: dict[str, Any]) -> list[str]:
    given = {flag(name): value for name, value in values.items() if value is not None and value is not False}
    return [name if value is True else f"{name}={_typed(value)}" for name, value in given.items()]


def _typed(value: Any) -> str:
    # The space keeps 50,257 from being read as one number.
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


@dataclass(frozen=True)
class Selection:
    """Which cases and implementations, and on which device."""

    preset: str = "default"
    suite: Sequence[str] = ()
    keywords: Sequence[str] = ()
    impl: Sequence[str] = ()
    dtype: Sequence[str] = ()
    peers: bool = False
    plugin: Sequence[str] = ()
    # A list of values makes a sweep.
    rows: int | list[int] | None = None
    dim: int | list[int] | None = None
    lookups: int | list[int] | None = None
    bag_size: int | list[int] | None = None
    zipf: float | list[float] | None = None
    trace: str | None = None
    table: str | None = None
    index_column: str | None = None
    bag_column: str | None = None
    weight_column: str | None = None
    remap: bool = False
    trace_dtype: str | None = None
    list_separator: str | None = None
    data_from: int | None = None
    device: str = "auto"
    replay: bool = False
    workloads: str | None = None
    seed: int | None = None
    adds_edges: ClassVar[bool] = False  # whether each op that is chosen brings its edge cases along

    def keeps(self, suite: str, case: str, impl: str | None = None, dtype: str | None = None) -> bool:
        """The one filter, for cases to run, listed cases and stored rows. None passes."""
        named = ((suite, self.suite), (impl, self.impl), (dtype, self.dtype))
        if any(wanted and value is not None and value not in wanted for value, wanted in named):
            return False
        return not self.keywords or any(text in case for text in self.keywords)

    def workload_flags(self) -> list[str]:
        """The flags that replace the preset's workloads with the user's own."""
        return as_flags(
            {name: getattr(self, name) for name in (*TRACE_FLAGS, *SHAPE_FLAGS, "replay", "workloads")}
        )

    def unusual(self) -> dict[str, Any]:
        """The fields that are not at their defaults. Only the parser knows which flags were given."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}


@dataclass(frozen=True)
class RunConfig(Selection):
    threads: int | None = None
    allocator: str | None = None
    timeout: float = 300
    retime: float | None = None
    shard: str | None = None
    out: str = "results"
    profile: bool = False
    resume: bool = False
    executor: str = "local"
    slurm_shards: int = 4
    slurm_partition: str | None = None
    slurm_gpus: str | None = None
    slurm_time: int = 60
    slurm_option: Sequence[str] = ()

    @property
    def retime_share(self) -> float:
        """How much longer the run may take, to time its close races again."""
        if self.retime is not None:
            return self.retime
        return {"smoke": SMOKE_RETIME, "edges": 0}.get(self.preset, DEFAULT_RETIME)


@dataclass(frozen=True)
class CompareConfig(Selection):
    adds_edges: ClassVar[bool] = True
    preset: str = "smoke"
    base: str | None = None
    head: str | None = None
    base_python: str | None = None
    head_python: str | None = None
    threshold: float = DEFAULT_THRESHOLD
    peak_tolerance: float = DEFAULT_PEAK_TOLERANCE
    accept: Sequence[str] = ()
    calibrate: int | None = None
    threads: int = 1
    allocator: str = "retained"
    budget: float = 180
    timeout: float = RunConfig.timeout
    out: Path = Path(RunConfig.out)
    markdown: Path | None = None
    benchmark_json: Path | None = None

    @property
    def two_installs(self) -> bool:
        return bool(self.base_python or self.head_python)

    def flags(self, *without: str) -> list[str]:
        """Those that repeat this comparison, less the sides, the outputs and `without`."""
        left_out = ("base", "head", "out", "markdown", "benchmark_json", *without)
        # A recording is replayed unless a preset is named, even the default one.
        named = {"preset": self.preset} if self.trace and not self.replay else {}
        words = []
        for name, given in (named | self.unusual()).items():
            repeated = isinstance(given, list | tuple) and name not in SHAPE_FLAGS
            for value in () if name in left_out else given if repeated else [given]:
                shown = f"{100 * value:g}%" if name in ("threshold", "peak_tolerance") else value
                words += [f"-k{value}"] if name == "keywords" and value else as_flags({name: shown})
        return words


@dataclass(frozen=True)
class HistoryConfig(Selection):
    folder: Path = Path(RunConfig.out)
    threshold: float = 0.05
    peak_tolerance: float = DEFAULT_PEAK_TOLERANCE
    recent: int = 5


@dataclass(frozen=True)
class Snapshot:
    """One side's copy of a repository, which stands in for the checkout."""

    checkout: Path
    copy: Path
    folders: tuple[Path, ...]  # of the copy; their modules come before any installed ones


@dataclass(frozen=True)
class Settings:
    """All that a worker is told when it starts."""

    device: str
    threads: int
    allocator: str
    preset: str
    plugins: Sequence[str] = ()
    kernels: bool = True  # whether any of our implementations runs
    timeout_s: float = RunConfig.timeout
    kernels_folder: Path | None = None  # a comparison's side takes `embedlab` from here
    wall_clock: bool = False  # on a GPU, count the launches too
    snapshot: Snapshot | None = None  # a side's plug-ins import from here
