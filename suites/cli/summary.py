"""What the user reads when a run ends."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from rich import box
from rich.table import Table

from suites.catalog import registry
from suites.cli.terminal import console, plain, say
from suites.model.measurement import BASELINE, FAILURES
from suites.results import ranking, words
from suites.results.findings import Finding, finding
from suites.results.runs import cautions

_LISTED_FAILURES = 8


def show(rows: pd.DataFrame, path: Path, dashboard: str) -> None:
    rows = ranking.enrich(rows)
    first = rows.iloc[0]
    say(
        f"\n{', '.join(rows['device_name'].unique())} ({', '.join(rows['device'].unique())}), "
        f"torch {first['torch_version']}, {first['threads']} threads, {first['allocator']} allocator, "
        f"{rows['case'].nunique()} cases"
    )
    console().print(_table(rows))
    say("Means are geometric. Speed-up is over torch, and worst is its lowest case.")
    say("Bitwise: the same bits on every run. Error: the largest relative error.")
    for line in (*_findings(rows), *_failures(rows), *cautions(rows)):
        say(f"\n{line}")
    say(f"\nResults: {path}\nNext:    {dashboard} {shlex.quote(str(path.parent))}")


def _table(rows: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column("impl", overflow="fold")
    for name in ("ok", "time", "speed-up", "worst", "memory", "bitwise", "error"):
        table.add_column(f" {name}", justify="right", no_wrap=True)
    for race, lines in ranking.contenders(rows).groupby("race", sort=False):
        table.add_row(plain(race), style="bold")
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
        words.seconds(ranking.geomean(good["time_median_s"])),
        f"{ranking.geomean(speedups):.2f}x" if len(speedups) else "-",
        f"{speedups.min():.2f}x" if len(speedups) > 1 and line["impl"].iloc[0] != BASELINE else "",
        words.size(ranking.geomean(good["peak_bytes"].clip(lower=1))),
        "yes" if steady == len(good) else "no" if not steady else f"{steady}/{len(good)}",
        f"{error:.0e}" if (error := good["rel_error"].max()) else "0",
    ]


def _findings(rows: pd.DataFrame) -> Iterator[str]:
    registry.load()
    for name, within in rows.groupby("suite", sort=False):
        suite = registry.SUITES.get(str(name))
        found = finding(str(name), within) or (suite and suite.finding(within))
        if isinstance(found, Finding):
            width = max((len(label) for label, _ in found.figures), default=0)
            figures = (f"  {label:{width}}  {value}" for label, value in found.figures)
            yield "\n".join([f"{name}: {found.question}", found.answer, *figures])
        elif found:
            yield f"{name}: {found}"


def _failures(rows: pd.DataFrame) -> Iterator[str]:
    failed = rows[rows["status"].isin((*FAILURES, "out_of_memory"))]
    failed = failed.sort_values("origin", key=lambda origins: origins != "ours", kind="stable")
    lines = [f"{r.status}: {r.impl} on {r.case}: {r.reason}" for r in failed[:_LISTED_FAILURES].itertuples()]
    if len(failed) > len(lines):
        lines.append(f"{len(failed) - len(lines)} more failed; the file's reason column says why.")
    skipped = rows[rows["status"] == "skipped"].drop_duplicates(["impl", "reason"])
    lines += [f"skipped: {row.impl}: {row.reason}" for row in skipped.itertuples()]
    if lines:
        yield "\n".join(lines)
