"""Judges stored runs against the project's speed targets, as Markdown.

    python -m benchmarks.targets results/reference

Each run gets a column, and surveys a table of their own.
Runs need `--peers` for the best-peer lines to mean what they say.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from suites import results
from suites.gpu_check import goals
from suites.results import targets
from suites.results.targets import ADDS, BAG_STEPS, Target

PLAIN = "sparse == '' and not clips and mode != 'max'"
BAGS = f"suite == 'embedding_bag' and {PLAIN} and not padded"
EMBEDDING = f"suite == 'embedding' and {PLAIN}"
GRAPH = "workload == 'graph'"
ROW_SUMS = "suite == 'index_select' and phase == 'backward'"
BAG_FORWARD = f"{BAGS} and phase == 'forward'"
LARGE = "floor_bytes > 64e6 and is_op"
FLOOR_SHARES = [
    Target("over 64 MB, share of the floor: float32", f"{LARGE} and dtype == 'float32'", "floor_s", 0.8),
    Target("the same: 16 bits", f"{LARGE} and dtype != 'float32'", "floor_s", 0.7),
    Target("the same: `gather` along dim 0", f"{LARGE} and layout == 'dim0'", "floor_s", 0.35),
    Target("the same: adds out of place", f"{LARGE} and {ADDS}", "floor_s", 0.75),
]
TARGETS = {
    "cpu": [
        Target("embedding backward, over stock", f"{EMBEDDING} and phase == 'backward'", "stock", 3),
        Target("the same, over the best peer", f"{EMBEDDING} and phase == 'backward'", "peer", 1.5),
        Target("bag backward, over stock", f"{BAGS} and phase == 'backward'", "stock", 3),
        Target("the same, over the best peer", f"{BAGS} and phase == 'backward'", "peer", 1.5),
        Target("embedding forward", f"{EMBEDDING} and phase == 'forward'", "stock", 1.25),
        Target("embedding double backward", f"{EMBEDDING} and phase == 'double_backward'", "stock", 1.25),
        Target("bag forward, sum and mean", BAG_FORWARD, "stock", 1),
        Target("max bags, forward and backward", "mode == 'max'", "stock", 6),
        Target("padded bags, forward and backward", "suite == 'embedding_bag' and padded", "stock", 6),
        Target("`max_norm`", "clips", "stock", 6),
        Target("gather forward", f"suite == 'gather' and {PLAIN} and phase == 'forward'", "stock", 1.5),
        Target("gather backward", f"suite == 'gather' and {PLAIN} and phase == 'backward'", "stock", 1.5),
        Target(
            "the same, 2 million picks in 1-D", "workload == 'vector' and phase == 'backward'", "stock", 1.5
        ),
        Target("the same, top 8 of 64", "workload == 'top-8-of-64' and phase == 'backward'", "stock", 1),
        Target("coalesced sparse gradient", "sparse == 'coalesced'", "stock", 4),
        Target("graph row sums, over `index_add_`", f"{GRAPH} and {ROW_SUMS}", "stock", 2.5),
        Target("the same, over `x[idx]`'s backward", f"{GRAPH} and {ROW_SUMS}", "indexing", 5),
        Target("graph `index_add` and `scatter_add`", f"{GRAPH} and {ADDS}", "stock", 2.5),
        Target("graph gathers and sums, share of the floor", f"{GRAPH} and is_op", "floor_s", 0.6),
        Target(
            "`aggregate`'s step, over the best peer", "suite == 'aggregate' and phase == 'step'", "peer", 1.1
        ),
        Target("a graph network's step", f"{GRAPH} and suite == 'graph_network'", "stock", 3),
        Target("a training step, over FBGEMM's fused one", BAG_STEPS, "fused", 2),
        Target("the same: worst", BAG_STEPS, "fused", 1.4, min),
        Target("the same, over stock's sparse step", BAG_STEPS, "stock", 4),
        Target("row-wise Adagrad, over FBGEMM's fused one", "optimizer == 'rowwise_adagrad'", "fused", 2),
        Target("Adam, over stock's fused dense step", "optimizer == 'adam'", "stock", 1.2),
        Target("8 micro-batches into a token table", "suite == 'training_step' and calls > 1", "stock", 5),
        Target("5 lookups, forward plus backward: worst", "phase == 'step' and is_op", "stock", 1, min),
        Target("over 100 us, over the best peer: worst", "ours > 1e-4", "peer", 0.95, min),
        *FLOOR_SHARES,
        Target("scaling, the floor's growth over ours: worst", "scaled > 0", "scaled", 1, min),
        Target(
            "backward's memory, allowed over used: worst",
            "phase == 'backward' and sparse != 'returned'",
            "allowed_bytes",
            1,
            min,
            "scratch_bytes",
        ),
    ],
    "cuda": goals.TARGETS,
}


SUMS = f"{BAGS} and mode == 'sum'"
MANY = "phase == 'backward' and lookups >= 10_000"
GATHER = f"suite == 'gather' and {MANY}"
FEW_ROWS = f"({EMBEDDING} or {BAGS}) and phase == 'backward' and lookups < 10_000"
SPELLINGS = "suite == 'spelling'"
NOTICED_S = 3e-6  # a call under enable() loses only if it also takes this much longer than stock's
SURVEY = [
    Target("calls under `enable()`, over stock", SPELLINGS, "stock", 1.6),
    Target(
        "the same: share that do not lose", SPELLINGS, "noticed", 0.95, lambda x: float((x >= 0.9).mean())
    ),
    Target("the same: worst", SPELLINGS, "noticed", 0.6, min),
    Target("embedding backward, from 10,000 lookups", f"{EMBEDDING} and {MANY}", "stock", 4.5),
    Target("sum bag backward, from 10,000 lookups", f"{SUMS} and {MANY}", "stock", 6),
    Target("gather backward, from 10,000 lookups", GATHER, "stock", 3),
    Target("the same, if the kernel took only its floor", GATHER, "stock", 3, ours="ideal"),
    Target("row backward of fewer, share of what the floor would reach", FEW_ROWS, "ideal", 0.85),
    Target("sum bag forward", f"{SUMS} and phase == 'forward'", "stock", 1.3),
    Target("the same: worst", f"{SUMS} and phase == 'forward'", "stock", 0.95, min),
    Target("mean bag forward", f"{BAG_FORWARD} and mode == 'mean'", "stock", 1.15),
    Target("a training step, over FBGEMM's fused one: worst", BAG_STEPS, "fused", 1.5, min),
    Target(
        "our functions over 50 us, over the best peer: worst",
        f"ours > 5e-5 and not {SPELLINGS}",
        "peer",
        0.9,
        min,
    ),
    *FLOOR_SHARES,
]


def allowed_scratch(row: Mapping[Any, Any]) -> float:
    """Beyond its output: the chunk sums, 24 bytes for each sorted entry, and 4 for each row and thread."""
    lookups, rows, dim = row["lookups"], row["rows"], row["dim"]
    if row["mode"] == "max":
        entries, width = row["bags"] * dim, 1
    else:  # an elementwise gather's lookups are its elements
        entries, width = lookups, 1 if row["layout"] in ("dim0", "dim1", "column", "top-k") else dim
    chunk_sums = 2 * entries / 64 * width * (8 if row["dtype"] == "float64" else 4)
    return chunk_sums + 24 * entries + 4 * rows * row["threads"]


def scaled_seconds(ours: pd.DataFrame) -> pd.Series:
    """What each variation of `scale-base` may cost: the base's time, grown as the floor grows."""
    base = ours[ours.workload == "scale-base"].set_index("dtype")
    varied = ours[ours.workload.isin(["scale-10x-lookups", "scale-10x-rows", "scale-hot-row"])]
    # Cases of one run share their bandwidths, so the floor's growth does not drift.
    return varied.floor_s * varied["dtype"].map(base.time_median_s / base.floor_s).astype(float)


def races(rows: pd.DataFrame) -> pd.DataFrame:
    """With the columns that only a CPU's targets read."""
    table = targets.races(rows)
    return table.assign(
        noticed=table.stock.where(table.ours - table.stock > NOTICED_S, table.stock.clip(lower=table.ours)),
        scaled=scaled_seconds(table),
        allowed_bytes=[allowed_scratch(row) for row in table.to_dict("records")],
        scratch_bytes=(table.peak_bytes - table.output_bytes).astype(float).clip(lower=1),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    tables: dict[tuple[str, bool], dict[str, pd.DataFrame]] = {}
    for path in results.list_files(parser.parse_args().folder):
        rows = results.read(path)
        workloads = rows.workload[rows.suite_kind == "op"].unique()
        name = min(workloads, key=len) if 0 < len(workloads) <= 2 else rows.preset.iloc[0]
        runs = tables.setdefault((rows.device.iloc[0].partition(":")[0], name == "survey"), {})
        runs[path.stem if name in runs else name] = races(rows)
    if not tables:
        parser.error("the folder holds no run")
    for (device, surveyed), runs in tables.items():
        listed = SURVEY if surveyed and device == "cpu" else TARGETS[device]
        print("\n".join(targets.report(runs, listed)), end="\n\n")


if __name__ == "__main__":
    main()
