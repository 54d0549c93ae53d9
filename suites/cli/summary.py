"""What the user reads when a run ends: one screen that says what to use, and where we lose."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from suites.cli import details
from suites.cli.terminal import columns, say
from suites.model.cases import PHASES
from suites.model.measurement import FAILURES
from suites.results import advice, edges, findings, ranking, words
from suites.results.cautions import cautions

_WIDTH = 120
_LEAST_ROOM = 30  # for a last column to wrap within itself
_LISTED = 3  # losses and failures
_LISTED_CALLS = 10
_TABLED_ROWS = 8  # so few fit on the screen with the rest


def show(rows: pd.DataFrame, path: Path, dashboard: str, verbose: bool = False) -> None:
    rows = ranking.enrich(rows)
    first = rows.iloc[0]
    say(
        f"\n{', '.join(rows['device_name'].unique())} ({', '.join(rows['device'].unique())}), "
        f"torch {first['torch_version']}, {first['threads']} threads, {first['allocator']} allocator, "
        f"{words.count(rows['case'].nunique(), 'case')}"
    )
    if edges.is_edges_run(rows):
        blocks = [
            columns([edges.HEADINGS, *edges.tally(rows)]),
            [edges.answer(rows), *_failures(rows, verbose)],
        ]
    else:
        if verbose or len(rows) <= _TABLED_ROWS:
            details.show_table(rows)
        blocks = _of_races(rows, verbose)
    for block in filter(None, [*blocks, list(details.profiles(rows, path.parent))]):
        say()
        for line in block:
            say(_wrapped(line))
    more = "" if verbose else "    (--verbose prints every figure)"
    say(f"\nResults: {path}\nNext:    {dashboard} {shlex.quote(str(path.parent))}{more}")


def _of_races(rows: pd.DataFrame, verbose: bool) -> list[list[str]]:
    studies = rows.loc[rows["suite_kind"] == "study", "suite"].unique()
    in_full = verbose or len(studies) == 1 or (rows["suite_kind"] == "study").all()
    return [
        _replayed(rows, verbose) if rows["site"].notna().any() else _choices(rows),
        [*_plugins(rows), *_losses(rows, verbose), *([] if in_full else _training_step(rows))],
        *details.findings(rows if in_full else rows[~rows["suite"].isin(findings.STUDIES)]),
        [
            *_failures(rows, verbose),
            *filter(None, [advice.inexact(rows)]),
            *(f"Caution: {c.text}" for c in cautions(rows)),
        ],
    ]


def _wrapped(line: str) -> str:
    """A line of columns goes on under its last one."""
    last_column = line.rfind("  ") + 2
    indent = " " * (
        last_column if 2 < last_column < _WIDTH - _LEAST_ROOM else len(line) - len(line.lstrip()) + 2
    )
    return textwrap.fill(
        line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _choices(rows: pd.DataFrame) -> list[str]:
    """One table, with a column for each phase. What qualifies a line goes under the table."""
    if not (choices := sorted(advice.choices(rows), key=lambda choice: choice.sparse)):
        return []
    phases = sorted({phase for choice in choices for phase in choice.gains}, key=_place_of_phase)
    lines = [
        (c.label, *(words.times(c.gains[p]) if p in c.gains else "" for p in phases), c.usage or c.impl)
        for c in choices
    ]
    table = columns([("For", *map(words.spaced, phases), "Use"), *lines], right=range(1, len(phases) + 1))
    remarks: dict[str, list[str]] = {}
    for choice in choices:
        for remark in choice.remarks:
            remarks.setdefault(remark, []).append(choice.op + " with sparse gradients" * choice.sparse)
    return [
        "What to use" + ", and its mean speed over stock's dense call" * bool(phases) + ":",
        *table,
        *(f"For {words.listing(ops)}, {remark}." for remark, ops in remarks.items()),
    ]


def _place_of_phase(phase: str) -> tuple[int, str]:
    return (PHASES.index(phase) if phase in PHASES else len(PHASES)), phase


def _replayed(rows: pd.DataFrame, verbose: bool) -> list[str]:
    kinds = advice.replayed(rows)
    lines = [
        (
            k["workload"],
            k["op"],
            f"{k['calls']:,}",
            words.seconds(k["as_made_s"]),
            f"{k['impl']}, {words.times(k['gain'])} as fast" if pd.notna(k["impl"]) else "as it is",
        )
        for k in kinds[: None if verbose else _LISTED_CALLS].to_dict("records")
    ]
    rest = (
        [f"{len(kinds) - len(lines)} more kinds of call took less time."] if len(kinds) > len(lines) else []
    )
    table = columns([("Call", "Op", "Recorded", "Each, on stock", "Use"), *lines]) if lines else []
    return [
        *table,
        *rest,
        "These are the lookups alone. --model FILE.py measures what your whole step gains.",
    ]


def _plugins(rows: pd.DataFrame) -> Iterator[str]:
    for impl in rows.loc[rows["origin"] == "plugin", "impl"].unique():
        yield advice.standing(rows, impl).summary


def _losses(rows: pd.DataFrame, verbose: bool) -> Iterator[str]:
    duels, lost = ranking.duels(rows), advice.losses(rows)
    if len(duels):
        shown = lost if verbose else lost[:_LISTED]
        ending = "." if lost.empty else ":" if len(shown) == len(lost) else ". The worst:"
        cases = words.count(len(duels), "case")
        yield f"embedlab clearly loses {len(lost)} of {cases} to its fastest rival{ending}"
        for loss in shown.itertuples():
            yield f"  {words.times(loss.lead)} as fast as {loss.impl_rival} on {loss.case}"  # type: ignore[arg-type]


def _training_step(rows: pd.DataFrame) -> list[str]:
    blocks = details.findings(rows[rows["suite"] == "training_step"])
    return [f"Whole training steps: {block[-1] if len(block) == 1 else block[1]}" for block in blocks]


def _failures(rows: pd.DataFrame, verbose: bool) -> Iterator[str]:
    failed = rows[rows["status"].isin((*FAILURES, "out_of_memory"))]
    failed = failed.sort_values(
        "origin", key=lambda origins: origins.map({"ours": 0, "plugin": 1}).fillna(2), kind="stable"
    )
    shown = failed if verbose else failed[:_LISTED]
    yield from (f"{r.status}: {r.impl} on {r.case}: {r.reason}" for r in shown.itertuples())
    if len(failed) > len(shown):
        yield f"{len(failed) - len(shown)} more failed; --verbose lists them."
    skipped = rows[(rows["status"] == "skipped") & (verbose | (rows["origin"] != "stock"))]
    yield from (
        f"skipped: {r.impl}: {r.reason}" for r in skipped.drop_duplicates(["impl", "reason"]).itertuples()
    )
