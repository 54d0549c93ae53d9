"""Measure this machine's false alarms and sensitivity, by comparing the same code with itself."""

import math
import time
from dataclasses import replace

import pandas as pd

from suites.catalog import registry
from suites.comparison import live
from suites.comparison.listing import Changes
from suites.comparison.sides import device_of, set_up
from suites.engine.plan import describe
from suites.model.cases import Case, Task, Workload
from suites.model.config import CompareConfig, Notify
from suites.model.errors import ComparisonError
from suites.results.comparisons import summary

MOST_FALSE_ALARMS = 1 / 40
LEAST_CAUGHT = {0.05: 0.80, 0.10: 0.95}

_HEADING = "| Planted slowdown | Outcome | Target | Measured ratio | Pairs per case | Time per comparison |"
_SMALL = Workload("small", rows=1000, dim=64, lookups=2048)
TASKS = [
    Task(Case(suite, _SMALL, phase, options=options), ("embedlab",))
    for suite, options in (
        ("embedding", {}),
        ("embedding_bag", {"mode": "sum"}),
        ("embedding_bag", {"mode": "max"}),
        ("gather", {"layout": "rows"}),
    )
    for phase in ("forward", "backward")
]


def calibrate(config: CompareConfig, say: Notify) -> tuple[str, bool]:
    """A Markdown report, and whether this machine meets the targets."""
    registry.load()
    lines, passed = [_HEADING, "|---|---|---|---|---|---|"], True
    with set_up(config, kernels=True) as sides:
        plan = describe(TASKS, device_of(config))
        checked = [live.check(side, plan, lambda _: None) for side in sides]
        for row in checked[0].values():
            if row["status"] != "ok":
                raise ComparisonError(f"cannot calibrate: {row['case']} is {row['status']} ({row['reason']})")
        for slowdown in (0.0, *LEAST_CAUGHT):
            # Every case of a planted comparison is a trial, so fewer comparisons give as many trials.
            count = math.ceil((config.calibrate or 1) / (len(TASKS) if slowdown else 1))
            planted = [replace(sides[0], planted=0.0), replace(sides[1], planted=slowdown)]
            planted = planted if slowdown else sides
            started, tables = time.monotonic(), []
            for number in range(1, count + 1):
                table = live.judge(config, planted, plan, checked, Changes(), lambda _: None)
                tables.append(table)
                say(f"planted {slowdown:.0%}, comparison {number} of {count}: {summary(table)}")
            line, met = _assess(slowdown, tables, (time.monotonic() - started) / count)
            lines.append(line)
            passed &= met

    first = tables[0].iloc[0]
    lines += [
        "",
        f"{len(TASKS)} cases a comparison, threshold {100 * config.threshold:g}%, "
        f"{first['head_device_name']}, torch {first['head_torch_version']}. {first['notes'][0]}",
        "",
        "This machine meets the targets." if passed else "This machine misses the targets.",
    ]
    return "\n".join(lines) + "\n", passed


def _assess(slowdown: float, tables: list[pd.DataFrame], seconds: float) -> tuple[str, bool]:
    rows = pd.concat(tables)
    if slowdown:
        caught = int((rows["verdict"] == "slower").sum())
        outcome = f"caught in {caught} of {len(rows)} cases, over {len(tables)} comparisons"
        target, met = f"at least {LEAST_CAUGHT[slowdown]:.0%}", caught / len(rows) >= LEAST_CAUGHT[slowdown]
    else:
        alarms = sum(bool(table["regression"].any()) for table in tables)
        same = int((rows["verdict"] == "same").sum())
        outcome = f"{alarms} of {len(tables)} comparisons failed; {same} of {len(rows)} cases `same`"
        target, met = "at most 1 in 40 fails", alarms / len(tables) <= MOST_FALSE_ALARMS
    ratio, pairs = f"{rows['ratio'].median():.3f}", f"{rows['pairs'].mean():.1f}"
    cells = (f"{slowdown:.0%}" if slowdown else "none", outcome, target, ratio, pairs, f"{seconds:.1f} s")
    return f"| {' | '.join(cells)} |", met
