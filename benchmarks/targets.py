"""Judges stored runs against the project's speed targets, as Markdown.

    python -m benchmarks.targets results/reference

Each run gets a column. Runs need `--peers` for the best-peer lines to mean what they say.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from scipy.stats import gmean

from suites import store

OPS = ["embedding", "embedding_bag", "gather"]
PEERS = ["torch", "torch-index-add", "torch-sparse", "torch-compile", "fbgemm", "liger"]
ATOMIC = ["torch", "torch-index-add", "embedlab-index-add"]


@dataclass(frozen=True)
class Target:
    name: str
    cases: str  # a DataFrame.query over `races`
    against: str  # one of its columns of seconds
    goal: float
    summary: Callable[[pd.Series], float] = gmean


PLAIN = "sparse == '' and not clips and mode != 'max'"
BAGS = f"suite == 'embedding_bag' and {PLAIN} and not padded"
EMBEDDING = f"suite == 'embedding' and {PLAIN}"
TARGETS = {
    "cpu": [
        Target("embedding backward, over stock", f"{EMBEDDING} and phase == 'backward'", "stock", 3),
        Target("the same, over the best peer", f"{EMBEDDING} and phase == 'backward'", "peer", 1.5),
        Target("bag backward, over stock", f"{BAGS} and phase == 'backward'", "stock", 3),
        Target("the same, over the best peer", f"{BAGS} and phase == 'backward'", "peer", 1.5),
        Target("embedding forward", f"{EMBEDDING} and phase == 'forward'", "stock", 1.25),
        Target("embedding double backward", f"{EMBEDDING} and phase == 'double_backward'", "stock", 1.25),
        Target("bag forward, sum and mean", f"{BAGS} and phase == 'forward'", "stock", 1),
        Target("max bags, forward and backward", "mode == 'max'", "stock", 6),
        Target("padded bags, forward and backward", "suite == 'embedding_bag' and padded", "stock", 6),
        Target("`max_norm`", "clips", "stock", 6),
        Target("gather forward", f"suite == 'gather' and {PLAIN} and phase == 'forward'", "stock", 1.5),
        Target("gather backward", f"suite == 'gather' and {PLAIN} and phase == 'backward'", "stock", 1.5),
        Target("coalesced sparse gradient", "sparse == 'coalesced'", "stock", 4),
        Target("5 lookups, forward plus backward: worst", "phase == 'step'", "stock", 1, min),
        Target("over 100 us, over the best peer: worst", "ours > 1e-4", "peer", 0.95, min),
        Target("over 64 MB, share of the floor's speed: worst", "floor_bytes > 64e6", "floor_s", 0.8, min),
    ],
    "cuda": [
        Target(
            "backward, over stock's deterministic", "sparse == '' and phase == 'backward'", "deterministic", 2
        ),
        Target(
            "skewed backward, over the best atomic",
            "sparse == '' and phase == 'backward' and hottest_share > 0.01",
            "atomic",
            1,
        ),
        Target("bag forward", "suite == 'embedding_bag' and phase == 'forward'", "stock", 1.5),
        Target(
            "embedding and gather forward: worst",
            "suite != 'embedding_bag' and phase == 'forward'",
            "stock",
            0.95,
            min,
        ),
        Target("over 256 MB, share of copy bandwidth: worst", "floor_bytes > 256e6", "copy", 0.8, min),
    ],
}


def races(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each case: our seconds, and those of whatever we are measured against."""
    rows = rows[rows.suite.isin(OPS) & (rows.status == "ok")]
    times = rows.pivot(index="case", columns="impl", values="time_median_s")
    times = times.reindex(columns=list({*PEERS, *ATOMIC, "torch-deterministic"}))
    sparse = rows["sparse"].notna()
    ours = rows[(rows.impl == "embedlab-sparse") | ((rows.impl == "embedlab") & ~sparse)].set_index("case")
    # A sparse gradient is a different result from a dense one, so it races only its own kind.
    times = times.loc[ours.index]
    times.loc[ours["sparse"].notna(), times.columns != "torch-sparse"] = float("nan")
    return ours.assign(
        ours=ours.time_median_s,
        stock=times["torch"].fillna(times["torch-sparse"]),
        peer=times[PEERS].min(axis=1),
        peer_name=times[PEERS].fillna(float("inf")).idxmin(axis=1),
        deterministic=times["torch-deterministic"],
        atomic=times[ATOMIC].min(axis=1),
        copy=ours.floor_bytes.astype(float) / ours.copy_bytes_per_s,
        floor_bytes=ours.floor_bytes.astype(float),
        sparse=ours["sparse"].fillna(""),
        mode=ours["mode"].fillna(""),
        padded=ours.padding_idx.notna(),
        clips=ours.max_norm.notna(),
    )


def ratios(table: pd.DataFrame, target: Target) -> pd.Series:
    chosen = table.query(target.cases)
    return (chosen[target.against] / chosen.ours).dropna()


def report(runs: dict[str, pd.DataFrame], targets: list[Target]) -> Iterator[str]:
    yield f"| Target | Goal | {' | '.join(runs)} |"
    yield "|---" * (2 + len(runs)) + "|"
    for target in targets:
        cells = []
        for table in runs.values():
            found = ratios(table, target)
            value = target.summary(found) if len(found) else float("nan")
            text = f"{value:.2f}" if value >= target.goal else f"**{value:.2f}**"
            count = f"{(found >= target.goal).sum()} of {len(found)}" if target.summary is min else len(found)
            cells.append(f"{text} ({count})" if len(found) else "")
        yield f"| {target.name} | {target.goal:g} | {' | '.join(cells)} |"
    yield "\n| Cases below a goal that holds for each | Against | Ratio |\n|---|---|---|"
    for target in (t for t in targets if t.summary is min):
        for table in runs.values():
            found = ratios(table, target)
            for case, ratio in found[found < target.goal].sort_values().items():
                rival = table.peer_name[case] if target.against == "peer" else target.against
                yield f"| `{case}` | {rival} | {ratio:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    by_device: dict[str, dict[str, pd.DataFrame]] = {}
    for path in store.list_files(parser.parse_args().folder):
        rows = store.read(path)
        workloads = rows.workload[rows.suite.isin(OPS)].unique()
        name = min(workloads, key=len) if len(workloads) <= 2 else rows.preset.iloc[0]
        runs = by_device.setdefault(rows.device.iloc[0].partition(":")[0], {})
        runs[path.stem if name in runs else name] = races(rows)
    if not by_device:
        parser.error("the folder holds no run")
    for device, runs in by_device.items():
        print("\n".join(report(runs, TARGETS[device])), end="\n\n")


if __name__ == "__main__":
    main()
