"""The result columns, which docs/results.md explains. Columns are only ever added."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

SCHEMA_VERSION = 1
STATUSES = ("ok", "wrong", "unsupported", "skipped", "out_of_memory", "timeout", "crashed")
FAILURES = ("wrong", "crashed", "timeout")
BASELINE = "torch"

Row = dict[str, Any]

_TEXT, _INT, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

_RUN = {
    "schema_version": _INT,
    "run_id": _TEXT,
    "started_at": pa.timestamp("us", tz="UTC"),
    "commit": _TEXT,
    "commit_subject": _TEXT,
    "commit_time": pa.timestamp("us", tz="UTC"),
    "dirty": _FLAG,
    "code_fingerprint": _TEXT,
    "preset": _TEXT,
    "shard": _TEXT,  # "2/4", or null
    "cases_planned": _INT,  # a run with fewer cases is unfinished
    "command": _TEXT,  # reruns this row's case
}
_MACHINE = {
    "device": _TEXT,  # "cpu", "cuda:0"
    "device_name": _TEXT,
    "device_uuid": _TEXT,
    "hardware_fingerprint": _TEXT,  # equal where times are comparable
    "cpu_name": _TEXT,
    "cpu_count": _INT,
    "memory_bytes": _INT,
    "platform": _TEXT,
    "python_version": _TEXT,
    "torch_version": _TEXT,
    "cuda_version": _TEXT,
    "driver_version": _TEXT,
    "compiler": _TEXT,
    "threads": _INT,
    "allocator": _TEXT,
    "read_bytes_per_s": _REAL,
    "write_bytes_per_s": _REAL,
    "copy_bytes_per_s": _REAL,
    "sm_clock_mhz": _INT,
    "memory_clock_mhz": _INT,
    "temperature_c": _INT,
    "power_w": _REAL,
    "power_limit_w": _REAL,
    "throttle_reasons": _TEXT,
}
_CASE = {
    "suite": _TEXT,
    "case": _TEXT,
    "workload": _TEXT,
    "phase": _TEXT,
    "impl": _TEXT,
    "dtype": _TEXT,
    "index_dtype": _TEXT,
    "rows": _INT,
    "dim": _INT,
    "lookups": _INT,
    "bags": _INT,
    "distinct_rows": _INT,
    "hottest_share": _REAL,
    "zipf": _REAL,
}
_OPTIONS = {  # null where the option is not used
    "mode": _TEXT,  # "sum", "mean", "max"
    "layout": _TEXT,  # gather's index: "dim0", "dim1", "rows", "column"
    "padding_idx": _INT,
    "scale_grad_by_freq": _FLAG,
    "per_sample_weights": _FLAG,
    "max_norm": _REAL,
    "sparse": _TEXT,  # where the sparse implementations' clock stops: "returned", "coalesced"
}
_OUTCOME = {
    "status": _TEXT,
    "reason": _TEXT,
    "time_median_s": _REAL,
    "clock": _TEXT,  # "wall", "device"
    "time_low_s": _REAL,
    "time_high_s": _REAL,
    "samples_s": pa.list_(_REAL),
    "wall_median_s": _REAL,
    "wall_samples_s": pa.list_(_REAL),  # CUDA only
    "calls_per_sample": _INT,
    "page_faults": _REAL,  # per call
    "contended_samples": _INT,
    "throttled_samples": _INT,
    "other_processes": _INT,
    "floor_s": _REAL,
    "floor_bytes": _INT,
    "peak_bytes": _INT,
    "process_peak_bytes": _INT,
    "output_bytes": _INT,
    "deterministic": _FLAG,  # all three below, where they were tried
    "deterministic_repeat": _FLAG,
    "deterministic_process": _FLAG,
    "deterministic_threads": _FLAG,
    "determinism_runs": _INT,
    "distinct_results": _INT,
    "digest": _TEXT,
    "input_digest": _TEXT,
    "rel_error": _REAL,
    "profile_path": _TEXT,  # relative to the file's folder
}
_STUDIES = {
    "op": _TEXT,
    "hot_share": _REAL,
    "share_touched": _REAL,
    "index_bytes": _INT,
    "copy_kind": _TEXT,  # "pinned", "pageable"
    "survives_backward": _FLAG,
    "ddp_drift": _REAL,
}

COLUMNS: dict[str, pa.DataType] = _RUN | _MACHINE | _CASE | _OPTIONS | _OUTCOME | _STUDIES
SCHEMA = pa.schema(COLUMNS)
REQUIRED = ("schema_version", "run_id", "suite", "case", "impl", "status")


def to_table(rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Type the rows. Columns they lack are null; columns of their own get an inferred type."""
    stamped = [{"schema_version": SCHEMA_VERSION, **row} for row in rows]
    names = dict.fromkeys([*COLUMNS, *(name for row in stamped for name in row)])
    return pa.table(
        {
            name: pa.array([_storable(row.get(name)) for row in stamped], COLUMNS.get(name), from_pandas=True)
            for name in names
        }
    )


def _storable(value: Any) -> Any:
    # A file name that is not UTF-8 must not cost a finished measurement.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
