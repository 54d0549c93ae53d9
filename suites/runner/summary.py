"""What the user reads when a run ends."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table

from suites import registry, store
from suites.runner.terminal import console, plain, say

_LISTED_FAILURES = 8


def show(rows: pd.DataFrame, path: Path) -> None:
    rows = rows.assign(speedup=store.speedups(rows))
    first = rows.iloc[0]
    say(
        f"\n{', '.join(rows['device_name'].unique())} ({', '.join(rows['device'].unique())}), "
        f"torch {first['torch_version']}, {first['threads']} threads, {first['allocator']} allocator, "
        f"{rows['case'].nunique()} cases"
    )
    console().print(_table(rows))
    say(
        "Means are geometric. Speed-up is over torch, and worst is its lowest case.\n"
        "Bitwise: the same bits on every run. Error: the largest relative error."
    )
    for line in (*_findings(rows), *_failures(rows), *cautions(rows)):
        say(f"\n{line}")
    say(f"\nResults: {path}\nNext:    python -m dashboard {shlex.quote(str(path.parent))}")


def _table(rows: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column("impl", overflow="fold")
    for name in ("ok", "time", "speed-up", "worst", "memory", "bitwise", "error"):
        table.add_column(f" {name}", justify="right", no_wrap=True)
    # A study's implementations differ from case to case: its finding sums it up.
    shown = rows[rows["suite"].isin(("embedding", "embedding_bag", "gather"))]
    shown = shown if len(shown) else rows
    for suite, within in shown.groupby("suite", sort=False):
        phases = ("sparse " + within["sparse"].astype("string")).fillna(within["phase"])
        for phase, lines in within.groupby(phases, sort=False):
            table.add_row(plain(f"{suite} {phase}"), style="bold")
            for impl, line in lines.groupby("impl", sort=False):
                table.add_row(f"  {plain(impl)}", *_cells(line))
    return table


def _cells(line: pd.DataFrame) -> list[str]:
    good = line[line["status"] == "ok"]
    count = f"{len(good)}/{len(line)}"
    if good.empty:
        return [count, line["status"].iloc[0]]
    speedups = good["speedup"].dropna()
    steady = int(good["deterministic"].sum())
    return [
        count,
        _scaled(_mean(good["time_median_s"]) * 1e6, ("us", "ms", "s")),
        f"{_mean(speedups):.2f}x" if len(speedups) else "-",
        f"{speedups.min():.2f}x" if len(speedups) > 1 and line["impl"].iloc[0] != store.BASELINE else "",
        _scaled(_mean(good["peak_bytes"]), ("B", "kB", "MB", "GB")) if good["peak_bytes"].count() else "-",
        "yes" if steady == len(good) else "no" if not steady else f"{steady}/{len(good)}",
        f"{error:.0e}" if (error := good["rel_error"].max()) else "0",
    ]


def _mean(values: pd.Series) -> float:
    positive = values[values > 0].astype(float)
    return math.exp(np.log(positive).mean()) if len(positive) else 0.0


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {units[-1]}"


def _findings(rows: pd.DataFrame) -> Iterator[str]:
    registry.load()
    for name, within in rows.groupby("suite", sort=False):
        suite = registry.SUITES.get(str(name))
        if suite and (finding := suite.finding(within)):
            yield f"{name}: {finding}"


def _failures(rows: pd.DataFrame) -> Iterator[str]:
    failed = rows[rows["status"].isin((*store.FAILURES, "out_of_memory"))]
    failed = failed.sort_values(
        "impl", key=lambda names: ~names.map(registry.is_ours).astype(bool), kind="stable"
    )
    lines = [
        f"{r.status}: {r.impl} on {r.case}: {r.reason}" for r in failed.head(_LISTED_FAILURES).itertuples()
    ]
    if len(failed) > len(lines):
        lines.append(f"{len(failed) - len(lines)} more failed; the file's reason column says why.")
    skipped = rows[rows["status"] == "skipped"].drop_duplicates(["impl", "reason"])
    lines += [f"skipped: {row.impl}: {row.reason}" for row in skipped.itertuples()]
    if lines:
        yield "\n".join(lines)


def cautions(rows: pd.DataFrame) -> Iterator[str]:
    timed = rows[rows["status"] == "ok"]
    if busy := int(
        (timed["contended_samples"] > timed["samples_s"].map(len, na_action="ignore").astype(float) / 2).sum()
    ):
        yield f"Caution: {busy} of {len(timed)} rows were timed on a busy machine. Rerun when it is idle."
    if shared := int((timed["other_processes"] > 0).sum()):
        yield f"Caution: another process had the GPU open during {shared} of {len(timed)} rows. Rerun alone."
    if throttled := int((timed["throttled_samples"] > 0).sum()):
        yield f"Caution: the GPU throttled during {throttled} of {len(timed)} rows; see throttle_reasons."
    on_system_heap = (timed["allocator"] == "system") & (timed["device"] == "cpu")
    if timed.loc[on_system_heap, "impl"].map(registry.is_ours).any():
        yield (
            "These times include page faults. embedlab asks for huge pages on large outputs, which is no "
            "kernel win: stock gets the same from THP_MEM_ALLOC_ENABLE=1."
        )
