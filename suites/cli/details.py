"""What a run prints on request: every figure, the studies' findings, and its profiles."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table

from suites.catalog import registry
from suites.cli.terminal import console, plain, say
from suites.model.measurement import BASELINE
from suites.results import profiles as stored
from suites.results import ranking, words
from suites.results.findings import Finding, finding

_LISTED_PROFILES, _LISTED_STAGES = 4, 3


def show_table(rows: pd.DataFrame) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column("impl", overflow="fold")
    for name in ("ok", "time", "interval", "speed-up", "worst", "memory", "bitwise", "error"):
        table.add_column(f" {name}", justify="right", no_wrap=True)
    for race, lines in ranking.contenders(rows).groupby("race", sort=False):
        table.add_row(plain(race), style="bold")
        for impl, line in lines.groupby("impl", sort=False):
            table.add_row(f"  {plain(impl)}", *_cells(line))
    console().print(table)
    say("Means are geometric. The interval is that of one case, and allows for the spread between processes.")
    say("Speed-up is over torch, and worst is its lowest case. Error is the largest relative error.")
    say("Bitwise: the same bits on every run.")
    if (rows["sparse"] == "returned").any():
        say("A sparse gradient that is only returned has not been summed yet, so it gets no speed-up.")


def _cells(line: pd.DataFrame) -> list[str]:
    good = line[line["ok"]]
    count = f"{len(good)}/{len(line)}"
    if good.empty and len(inexact := line[line["measured"]]):
        time, error = ranking.geomean(inexact["time_median_s"]), inexact["rel_error"].max()
        return [count, words.seconds(time), "", "inexact", "", "", "", f"{error:.0e}"]
    if good.empty:
        return [count, line["status"].iloc[0]]
    speedups, steady = good["speedup"].dropna(), int(good["deterministic"].sum())
    time, reach = ranking.geomean(good["time_median_s"]), np.exp(good["margin"].mean())
    return [
        count,
        words.seconds(time),
        "" if np.isnan(time) else f" {1 / reach - 1:+.0%} to {reach - 1:+.0%}",
        f"{ranking.geomean(speedups):.2f}x" if len(speedups) else "-",
        f"{speedups.min():.2f}x" if len(speedups) > 1 and line["impl"].iloc[0] != BASELINE else "",
        words.size(ranking.geomean(good["peak_bytes"].clip(lower=1))),
        "yes" if steady == len(good) else "no" if not steady else f"{steady}/{len(good)}",
        f"{error:.0e}" if (error := line.loc[line["measured"], "rel_error"].max()) else "0",
    ]


def findings(rows: pd.DataFrame) -> Iterator[list[str]]:
    """Each study's question, its answer and then its figures."""
    registry.load()
    for name, within in rows.groupby("suite", sort=False):
        suite = registry.SUITES.get(str(name))
        found = finding(str(name), within) or (suite and suite.finding(within))
        if isinstance(found, Finding):
            width = max((len(label) for label, _ in found.figures), default=0)
            figures = (f"  {label:{width}}  {value}" for label, value in found.figures)
            yield [f"{name}: {found.question}", found.answer, *figures]
        elif found:
            yield [f"{name}: {found}"]


def profiles(rows: pd.DataFrame, folder: Path) -> Iterator[str]:
    """The top stages of the slowest rows, a plug-in's and ours first."""
    if (profiled := rows[rows["profile_path"].notna()]).empty:
        return
    rank = profiled["origin"].map({"plugin": 0, "ours": 1}).fillna(2)
    order = profiled.assign(rank=rank).sort_values(["rank", "time_median_s"], ascending=[True, False])
    for row in order[:_LISTED_PROFILES].itertuples():
        yield f"{row.impl} on {row.case}: {_longest_parts(stored.read(folder / str(row.profile_path)))}"
    if lossy := sum(bool(stored.read(folder / path).loss) for path in profiled["profile_path"]):
        yield f"Caution: {lossy} of {len(profiled)} profiles lack kernels; see the reason column."
    home = (folder / profiled["profile_path"].iloc[0]).parent
    yield f"Profiles of {words.count(len(profiled), 'row')}: {home}"


def _longest_parts(profile: stored.Profile) -> str:
    """A share is of the whole call, whatever else filled it."""
    outside_s, call_s = profile.outside or (None, None)

    def described(name: str, seconds: float) -> str:
        return f"{name[:60]} {words.seconds(seconds)}" + (f" ({seconds / call_s:.0%})" if call_s else "")

    parts = profile.on_gpu if len(profile.on_gpu) else profile.on_host
    text = ", ".join(map(described, parts["name"][:_LISTED_STAGES], parts["self_time_s"]))
    if len(profile.on_gpu) and outside_s is not None:
        text += " on the GPU; on the host, " + described("outside torch's ops", outside_s)
    whole = f"of {words.seconds(call_s)} under the profiler, " if call_s else ""
    return "; ".join(filter(None, [whole + text, profile.loss]))
