"""From `suites.compare`'s flags to its exit code."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd

from suites import custom, store
from suites.comparison.errors import ComparisonError
from suites.comparison.outputs import Outputs
from suites.comparison.stored import compare_runs
from suites.comparison.table import has_evidence
from suites.runner.terminal import note


def run(args: Namespace, outputs: Outputs) -> int:
    stored = [name for name in (args.base, args.head) if name and name.lower().endswith(".parquet")]
    pythons = args.base_python or args.head_python
    if args.calibrate and args.base is not None:
        raise ComparisonError("--calibrate compares the installed code with itself, so it takes no BASE")
    if args.base is None and not (args.calibrate or pythons):
        raise ComparisonError("name a BASE: a git ref such as main, or two .parquet files")
    if len(stored) == 1:
        raise ComparisonError("give two .parquet files or git refs, not one of each")
    if stored and (pythons or args.plugin or custom.argv(args)):
        raise ComparisonError("stored runs take only the filters --suite, -k, --impl and --dtype")
    outputs.check(parquet=not args.calibrate)

    if args.calibrate:
        from suites.comparison import calibration, planning

        with _workplace() as folder:
            harness, sides = planning.set_up(args, folder, planning.device(args), needs_kernels=True)
            with closing(harness):
                text, passed = calibration.calibrate(
                    harness, sides, args.calibrate, args.threshold, args.budget, note
                )
        print(text, end="")
        outputs.write_markdown(text)
        return 0 if passed else 1

    if stored:
        table = compare_runs(_read(args.base, args), _read(args.head, args), args.threshold)
    else:
        table = _live(args)
    outputs.publish(table)
    if not has_evidence(table):
        raise ComparisonError("no case ran on both sides")
    return int(table["regression"].any())


def _read(path: str, args: Namespace) -> pd.DataFrame:
    rows = store.read(path)
    for column, wanted in (("suite", args.suite), ("impl", args.impl), ("dtype", args.dtype)):
        if wanted:
            rows = rows[rows[column].isin(wanted)]
    if args.keywords:
        rows = rows.loc[[any(text in case for text in args.keywords) for case in rows["case"]]]
    if rows.empty:
        raise ComparisonError(f"no row of {path} matches the filters")
    return rows


def _live(args: Namespace) -> pd.DataFrame:
    from suites.comparison import catalogue, live, planning  # these import torch

    with _workplace() as folder:
        device = planning.device(args)
        races, needs_kernels = planning.races(args, device)
        harness, sides = planning.set_up(args, folder, device, needs_kernels)
        with closing(harness):
            examined = live.examine(harness, sides, races, note)
            changes = catalogue.changes(sides, args, device)
            return live.compare_sides(
                harness,
                sides,
                races,
                examined,
                changes,
                threshold=args.threshold,
                budget_s=args.budget,
                progress=note,
            )


@contextmanager
def _workplace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="embedlab-compare-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
