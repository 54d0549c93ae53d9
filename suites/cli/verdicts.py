"""A comparison for the terminal, for a pull request and for github-action-benchmark."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from suites.model.measurement import MEASURED
from suites.results.commands import missing_files
from suites.results.comparisons import SAME_CODE, summary, unsettled
from suites.results.words import count, one_line, seconds

MARKDOWN_LIMIT = 60_000  # bytes: a comment holds 65,536 characters, a step summary 1 MiB
_HEADINGS = ("case", "impl", "verdict", "base", "head", "ratio", "interval", "pairs", "reason")
_MOST_UNSETTLED = 5
_FOLDED = ("same", SAME_CODE, "inconclusive")
_STYLES = {"faster": "green", "inconclusive": "yellow", "same": "dim", SAME_CODE: "dim"}


def print_table(table: pd.DataFrame, console: Console) -> None:
    grid = Table(box=None, pad_edge=False)
    for heading in ("verdict", *_HEADINGS[5:-1]):
        grid.add_column(heading, no_wrap=True)
    grid.add_column("case, impl and reason", overflow="fold")
    for row in table.iloc[::-1].itertuples():  # regressions last, where a terminal leaves them in view
        case, impl, verdict, _, _, *figures, reason = _cells(row)
        name = Text.assemble(case, " ", impl, ("" if _is_routine(row) else f"\n  {reason}", "italic"))
        style = "red" if row.regression else _STYLES.get(str(row.verdict))
        grid.add_row(Text(verdict.replace(", ", "\n")), *map(Text, figures), name, style=style)
    console.print(Text(_title(table), "bold"), grid, sep="\n")
    if any(_is_routine(row) and row.verdict == "same" for row in table.itertuples()):
        threshold = 100 * table["threshold"].iloc[0]
        console.print(f"same: the whole interval is within {threshold:g}%.", highlight=False)
    for note in table["notes"].iloc[0]:
        console.print(Text(one_line(note)), soft_wrap=True)
    for sentence, command in _unsettled(table):
        console.print(Text(f"{sentence}\n  {command}" if command else sentence), soft_wrap=True)
    console.print(Text(summary(table), "bold"), soft_wrap=True)


def markdown(table: pd.DataFrame) -> str:
    """Regressions and changes in view, the rest folded away, and short enough for a comment."""
    parts = [f"### {_escape(summary(table))}", _escape(_title(table))]
    parts += [f"> {_escape(note)}" for note in table["notes"].iloc[0]]
    for sentence, command in _unsettled(table):
        parts += [_escape(sentence), *_code(command)]
    rerun = _code(table["rerun"].fillna("").iloc[0])
    ending = ["To run this comparison again:", *rerun] if rerun else []
    room = MARKDOWN_LIMIT - sum(len(part.encode()) for part in (*parts, *ending))
    shown: list[str] = []
    folded: list[str] = []
    row: Any
    for row in table.itertuples():  # most important first
        line = _markdown_line([_escape(cell) for cell in _cells(row)])
        room -= len(line.encode()) + 1
        if room < 0:
            break
        (shown if len(row.gates) or row.verdict not in _FOLDED else folded).append(line)
    header = [_markdown_line(list(_HEADINGS)), _markdown_line(["---"] * len(_HEADINGS))]
    if shown:
        parts.append("\n".join(header + shown))
    if folded:
        opening = f"<details><summary>{len(folded)} same or inconclusive</summary>"
        parts += [opening, "\n".join(header + folded), "</details>"]
    if left_out := len(table) - len(shown) - len(folded):
        parts.append(f"{left_out} more rows are in the parquet file.")
    return "\n\n".join(parts + ending) + "\n"


def markdown_failure(cause: str) -> str:
    return f"### Could not compare\n\n{_escape(cause[-2000:])}\n"


def benchmark_json(table: pd.DataFrame) -> str:
    """The head's times and peaks in the `customSmallerIsBetter` format, without failed cases."""
    entries = [
        {"name": f"{row['case']} {row['impl']} {name}", "unit": unit, "value": scale * row[column]}
        for row in table[table["head_status"].isin(MEASURED)].to_dict("records")
        for name, unit, column, scale in (
            ("time", "us", "head_time_s", 1e6),
            ("peak", "bytes", "head_peak_bytes", 1),
        )
        if pd.notna(row[column])
    ]
    return json.dumps(sorted(entries, key=lambda entry: entry["name"]), indent=1, allow_nan=False) + "\n"


def _unsettled(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """A sentence on each large change that is still inconclusive, and the command for it, if there is one."""
    rows = unsettled(table)
    for row in rows[:_MOST_UNSETTLED].fillna({"command": ""}).to_dict("records"):
        found = f"{row['impl']} on {row['case']} measured {row['ratio'] - 1:+.0%}, which is inconclusive."
        found += f" {lacking}" if (lacking := missing_files(row["command"])) else ""
        yield (
            one_line(found + " To settle it, on an idle machine:" * bool(row["command"])),
            one_line(row["command"]),
        )
    if len(rows) > _MOST_UNSETTLED:
        yield f"The table has {count(len(rows) - _MOST_UNSETTLED, 'more such change')}.", ""


def _code(command: str) -> list[str]:
    """A block that nothing in the command can end."""
    fence = "`" * (3 + max(map(len, re.findall("`+", command)), default=0))
    return [f"{fence}sh\n{one_line(command)}\n{fence}"] if command else []


def _is_routine(row: Any) -> bool:
    return row.verdict in ("same", SAME_CODE) and ";" not in row.reason


def _title(table: pd.DataFrame) -> str:
    def describe(side: str) -> str:
        names = ("label", "commit", "subject", "torch_version", "device_name")
        label, commit, subject, torch, device = table[[f"{side}_{name}" for name in names]].iloc[0].fillna("")
        facts = [
            "" if label == commit else commit[:10],
            subject and f'"{subject[:200]}"',
            torch and f"torch {torch}",
            device,
        ]
        return f"{commit[:10] if label == commit else label} ({', '.join(filter(None, facts))})"

    return one_line(f"Head {describe('head')} over base {describe('base')}")


def _cells(row: Any) -> list[str]:
    names = {row.verdict: row.verdict} | {gate: gate.upper() for gate in row.gates}
    verdict = ", ".join(shown + " (accepted)" * (name in row.accepted) for name, shown in names.items())
    times = [seconds(time) if pd.notna(time) else "" for time in (row.base_time_s, row.head_time_s)]
    ratio = f"{row.ratio:.3f}" if pd.notna(row.ratio) else ""
    interval = f"{row.ratio_low:.3f}-{row.ratio_high:.3f}" if pd.notna(row.ratio_low) else ""
    cells = (row.case, row.impl, verdict, *times, ratio, interval, str(row.pairs or ""), row.reason[:400])
    return [one_line(cell) for cell in cells]


def _markdown_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escape(text: str) -> str:
    """Branch, trace and plug-in names stay text: no markup, HTML, maths, links or mentions."""
    text = re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", one_line(text))
    # GitHub links these after unescaping, so only an invisible break stops it.
    return re.sub(r"@|#(?=\d)|:(?=//)|www(?=\.)", r"\g<0>&#8203;", text)
