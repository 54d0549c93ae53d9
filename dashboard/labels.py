"""Each stored column in words, for tables and lists of facts."""

from typing import Any

from dashboard import words
from dashboard.words import MB

LABELS = {
    **{"case": "case", "impl": "implementation", "status": "status", "reason": "reason"},
    **{"suite": "op or study", "phase": "phase", "dtype": "value type", "index_dtype": "index type"},
    # Inputs
    **{"rows": "rows in the table", "dim": "row width", "lookups": "lookups per call", "bags": "bags"},
    **{"distinct_rows": "distinct rows looked up", "hottest_share": "lookups on the hottest row"},
    **{"zipf": "skew (Zipf exponent)", "share_touched": "touched", "input_digest": "hash of the inputs"},
    # Time and memory
    **{
        "time_median_s": "time",
        "margin": "noise (± in log time)",
        "time_low_s": "interval from",
        "time_high_s": "interval to",
    },
    **{"wall_median_s": "wall time", "clock": "clock", "speedup": "speed over stock"},
    **{"floor_share": "share of the floor's speed", "peak_bytes": "peak memory"},
    **{"process_peak_bytes": "process growth", "index_bytes": "indices", "memory_ratio": "peak over stock's"},
    **{"processes": "processes that timed it", "caution": "caution"},
    # Bits
    **{
        "deterministic": "same bits",
        "deterministic_repeat": "same on repeat",
        "digest": "hash of the result",
    },
    **{"deterministic_process": "in a fresh process", "deterministic_threads": "on other thread counts"},
    **{"deterministic_devices": "on CPU and GPU", "determinism_runs": "runs compared"},
    **{"distinct_results": "distinct results", "rel_error": "relative error"},
    **{"survives_backward": "an earlier use of the weight survives", "ddp_drift": "drift between replicas"},
    # Commits
    **{"verdict": "verdict", "ratio": "head's time ÷ base's", "ratio_low": "interval from"},
    **{"ratio_high": "interval to", "base_time_s": "base's time", "head_time_s": "head's time"},
    **{"started": "run at", "commit": "commit", "commit_subject": "commit's subject"},
    **{"dirty": "uncommitted changes", "run_id": "run"},
    # The machine
    **{"device": "device", "device_name": "device model", "cpu_name": "CPU", "cpu_count": "CPU cores"},
    **{"memory_bytes": "device memory", "threads": "threads", "allocator": "allocator"},
    **{f"{way}_bytes_per_s": f"{way} bandwidth" for way in ("read", "write", "copy")},
    **{"power_limit_w": "power limit (W)", "driver_version": "driver", "cuda_version": "CUDA"},
    **{"torch_version": "torch", "python_version": "Python", "compiler": "compiler", "platform": "platform"},
    "stock_overrides": "overrides of stock's ops",
}
# The end of a column's name: the unit of its heading, and the factor that gives that unit.
_UNITS = {
    "_s": ("ms", 1e3),
    "_bytes": ("MB", 1 / MB),
    **dict.fromkeys(("_share", "share_touched"), ("%", 100)),
    **dict.fromkeys(("speedup", "memory_ratio"), ("×", 1)),
}


def heading(column: str) -> tuple[str, float | None]:
    """With the factor that turns stored values into the heading's unit."""
    for ending, (unit, factor) in _UNITS.items():
        if column.endswith(ending):
            return f"{LABELS[column]} ({unit})", factor
    return LABELS[column], None


def fact(column: str, value: Any) -> tuple[str, str]:
    if column.endswith(("_bytes", "_bytes_per_s")):
        shown = words.size(value) + "/s" * column.endswith("_per_s")
    elif column.endswith("_share"):
        shown = words.percent(value)
    elif isinstance(value, bool):
        shown = "yes" if value else "no"
    else:
        shown = value if isinstance(value, str) else words.number(value)
    return LABELS[column], shown
