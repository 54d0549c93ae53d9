"""The parts of a result row. Each field is a column, which docs/results.md explains."""

from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime
from typing import Any

Row = dict[str, Any]

STATUSES = ("ok", "inexact", "wrong", "unsupported", "skipped", "out_of_memory", "timeout", "crashed")
MEASURED = ("ok", "inexact")  # timed, weighed and repeated. Only "ok" is ranked
FAILURES = ("wrong", "crashed", "timeout")
BASELINE = "torch"
NOT_RUN = "not run: "  # opens the reason of a case that is too large to start
IN_A_FRESH_PROCESS = "in a fresh process: "  # opens that of a row that had worked in the first


@dataclass(frozen=True)
class Run:
    run_id: str
    started_at: datetime
    preset: str
    shard: str | None
    cases_planned: int  # a run with fewer cases is unfinished
    threads: int
    allocator: str


@dataclass(frozen=True)
class Commit:
    """Ours, then that of the repository that holds the plug-in."""

    commit: str | None = None
    commit_subject: str | None = None
    commit_time: datetime | None = None
    dirty: bool | None = None
    plugin_commit: str | None = None
    plugin_commit_subject: str | None = None
    plugin_commit_time: datetime | None = None
    plugin_dirty: bool | None = None


@dataclass(frozen=True)
class Software:
    code_fingerprint: str
    python_version: str
    torch_version: str
    cuda_version: str | None
    compiler: str | None


@dataclass(frozen=True)
class Machine:
    device: str
    device_name: str
    device_uuid: str | None
    memory_bytes: int
    hardware_fingerprint: str  # equal where times are comparable
    cpu_name: str
    cpu_count: int | None
    platform: str
    stock_overrides: str  # the lookups whose kernel was not torch's built-in one, with commas between


@dataclass(frozen=True)
class Role:
    """What a row is. The registry declares it, so that no reader has to guess from a name."""

    impl: str
    suite_kind: str  # "op", "study"
    origin: str  # "ours", "stock", "peer", "plugin"
    sparse_gradient: bool
    sum_order: str  # "fixed": the same bits everywhere; "atomic": they repeat only by luck; "unstated"
    usage: str | None  # the code that selects it
    family: str  # its own name or, for a sparse variant, that of the implementation whose forward it shares
    fused_update: bool  # the optimizer's update runs inside the backward, so that no gradient is stored


@dataclass(frozen=True)
class Bandwidth:
    read_bytes_per_s: float
    write_bytes_per_s: float
    copy_bytes_per_s: float  # counts the bytes read and the bytes written


@dataclass(frozen=True)
class DeviceState:
    driver_version: str | None
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    temperature_c: int | None
    power_w: float | None
    power_limit_w: float | None


@dataclass(frozen=True)
class Times:
    time_median_s: float
    time_low_s: float
    time_high_s: float
    clock: str  # "wall", "device"
    samples_s: list[float]
    wall_median_s: float
    wall_samples_s: list[float] | None
    calls_per_sample: int
    page_faults: float | None  # per call
    contended_samples: int | None
    throttled_samples: int | None
    throttle_reasons: str | None
    drift: float | None  # the late samples over the early ones, where they clearly differ
    # results/processes.py changes these, and the first three, for a row that is timed again.
    processes: int = 1
    process_times_s: list[float] | None = None
    process_spread: float | None = None
    usual_spread: float | None = None


@dataclass
class Measurement:
    """One implementation on one case. What was not measured is None."""

    status: str
    reason: str | None = None
    rel_error: float | None = None
    digest: str | None = None
    input_digest: str | None = None
    output_bytes: int | None = None
    peak_bytes: int | None = None
    process_peak_bytes: int | None = None
    deterministic: bool | None = None  # all three below, where they were tried
    deterministic_repeat: bool | None = None
    deterministic_process: bool | None = None
    deterministic_threads: bool | None = None
    determinism_runs: int | None = None
    distinct_results: int | None = None
    varying_op: str | None = None  # in a study whose bits changed, the first op whose result did
    floor_s: float | None = None
    floor_bytes: int | None = None
    other_processes: int | None = None
    profile_path: str | None = None  # relative to the run's folder
    times: Times | None = None
    bandwidth: Bandwidth | None = None
    state: DeviceState | None = None
    suite_columns: Row = field(default_factory=dict)  # from `Inputs.columns` and `Suite.metrics`

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def measured(self) -> bool:
        return self.status in MEASURED

    def compare_with_another_process(self, again: "Measurement") -> None:
        if again.ok:
            self.deterministic_process = again.digest == self.digest
            self.deterministic = self.deterministic and self.deterministic_process
            self.determinism_runs = (self.determinism_runs or 0) + 1
            self.process_peak_bytes = again.process_peak_bytes
        else:
            self.reason = f"{IN_A_FRESH_PROCESS}{again.reason}"
            self.status = again.status if again.status in FAILURES else self.status


def columns(*parts: Any) -> Row:
    """Flatten some of the values above. The schema makes sure that no two share a column."""
    row: Row = {}
    for part in parts:
        for name, value in ((entry.name, getattr(part, entry.name)) for entry in fields(part)):
            if is_dataclass(value):
                row.update(columns(value))
            elif value is not None:
                row.update(value if name == "suite_columns" else {name: value})
    return row
