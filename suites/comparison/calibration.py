"""Measure this machine's false alarms and sensitivity, by comparing the same code with itself."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from suites.cases import Case, Workload
from suites.comparison.catalogue import Changes
from suites.comparison.errors import ComparisonError
from suites.comparison.live import compare_sides, examine
from suites.comparison.sides import Harness, Side
from suites.selection import Race

MOST_FALSE_ALARMS = 1 / 40
LEAST_CAUGHT = {0.05: 0.80, 0.10: 0.95}

_SMALL = Workload("small", rows=1000, dim=64, lookups=2048)
RACES = [
    Race(Case(suite, _SMALL, phase, options=options), ("embedlab",))
    for suite, options in (
        ("embedding", {}),
        ("embedding_bag", {"mode": "sum"}),
        ("embedding_bag", {"mode": "max"}),
        ("gather", {"layout": "rows"}),
    )
    for phase in ("forward", "backward")
]


def calibrate(
    harness: Harness,
    sides: Sequence[Side],
    repeats: int,
    threshold: float,
    budget_s: float,
    say: Callable[[str], object],
) -> tuple[str, bool]:
    """A Markdown report, and whether this machine meets the targets."""
    examined = examine(harness, sides, RACES, lambda _: None)
    for row in examined[0].values():
        if row["status"] != "ok":
            raise ComparisonError(f"cannot calibrate: {row['case']} is {row['status']} ({row['reason']})")

    lines = [
        "| Planted slowdown | Outcome | Target | Measured ratio | Pairs per case | Time per comparison |",
        "|---|---|---|---|---|---|",
    ]
    passed = True
    for slowdown in (0.0, *LEAST_CAUGHT):
        # Every case of a planted comparison is a trial, so fewer comparisons give as many trials.
        count = math.ceil(repeats / len(RACES)) if slowdown else repeats
        planted = [
            replace(side, planted={race.case.id: share for race in RACES} if slowdown else {})
            for side, share in zip(sides, (0.0, slowdown), strict=True)
        ]
        started = time.monotonic()
        tables = []
        for number in range(1, count + 1):
            table = compare_sides(
                harness,
                planted,
                RACES,
                examined,
                Changes(),
                threshold=threshold,
                budget_s=budget_s,
                progress=lambda _: None,
            )
            tables.append(table)
            verdicts = ", ".join(f"{n} {verdict}" for verdict, n in table["verdict"].value_counts().items())
            say(f"planted {slowdown:.0%}, comparison {number} of {count}: {verdicts}")
        line, met = _assess(slowdown, tables, (time.monotonic() - started) / count)
        lines.append(line)
        passed &= met

    first = tables[0].iloc[0]
    lines += [
        "",
        f"{len(RACES)} cases a comparison, threshold {100 * threshold:g}%, {first['head_device_name']}, "
        f"torch {first['head_torch_version']}. {first['notes'][0]}",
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
