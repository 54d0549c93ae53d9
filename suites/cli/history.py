"""Find the steps in every case's time, peak, bits and status over stored runs, and name their commits.

Exits 1 if a recent step is a regression, 2 if there is nothing to read, and otherwise 0.
"""

import os
import sys
import traceback
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from suites.cli.arguments import names, positive_int, positive_share, share
from suites.cli.terminal import note, say
from suites.model.config import HistoryConfig
from suites.model.errors import UsageError
from suites.model.measurement import Row
from suites.results import history, list_files
from suites.results.words import one_line


def main(argv: Sequence[str] | None = None, prog: str = "python -m suites.history") -> int:
    config = HistoryConfig(**vars(_parser(prog).parse_args(argv)))
    try:
        found = _find(config)
    except KeyboardInterrupt:
        note("interrupted")
        return 130
    except UsageError as error:
        note(f"error: {error}")
        return 2
    except Exception:  # Python's own exit code would read as a regression
        traceback.print_exc()
        return 2
    try:
        for line in _lines(found):
            say(one_line(line))
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return int(any(map(found.alarms, found.steps)))


def _find(config: HistoryConfig) -> history.History:
    def wanted(row: Row) -> bool:
        return config.keeps(row["suite"], row["case"], row["impl"])

    rows, skipped = history.read(list_files(config.folder))
    for error in skipped:
        note(f"skipped {error}")
    if rows.empty:
        raise UsageError(f"{config.folder} holds no runs: make one with `python -m suites.run`")
    if not any(wanted(dict(row)) for _, row in rows.drop_duplicates(["case", "impl"]).iterrows()):
        raise UsageError(f"no row in {config.folder} matches the filters")
    found = history.find(rows, config)
    if not found.runs:
        raise UsageError(f"no run in {config.folder} measured committed code: commit, then run again")
    return found.keeping(wanted)


def _lines(found: history.History) -> Iterator[str]:
    yield from found.headline
    for step in (*found.steps, *found.doubtful):
        yield ""
        yield f"{found.label(step)}: {step.subject} {step.change}"
        yield f"  {'; '.join([step.where, *step.upgrades])}"
        if step.command:
            yield f"  {step.command}"
    yield from ["", *found.notes]


def _parser(prog: str) -> ArgumentParser:
    parser = ArgumentParser(prog, description=__doc__, argument_default=SUPPRESS, allow_abbrev=False)
    add, usual = parser.add_argument, HistoryConfig
    add("folder", nargs="?", type=Path, default=usual.folder, metavar="DIR", help="default: %(default)s")
    recent = f"a step in the last N commits that were run is recent (default: {usual.recent})"
    add("--recent", type=positive_int, metavar="N", help=recent)
    smallest = f"the smallest step in time that counts, as 10%% or 0.1 (default: {usual.threshold})"
    add("--threshold", type=positive_share, metavar="SHARE", help=smallest)
    add(
        "--peak-tolerance",
        type=share,
        metavar="SHARE",
        help=f"the same for a peak (default: {usual.peak_tolerance})",
    )
    several: dict[str, Any] = {"type": names, "action": "extend", "metavar": "NAME[,NAME]"}
    add("--suite", **several, help="only the steps of these ops or studies")
    add("-k", dest="keywords", action="append", metavar="TEXT", help="only those of cases that contain TEXT")
    add("--impl", **several, help="only those of these implementations")
    return parser
