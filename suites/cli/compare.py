"""Compare two commits, two torch installs, two stored runs or the bits of two diagnoses.

Exits 0 for no regression, 1 for a regression or other bits, and 2 if it could not compare.
"""

import traceback
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from suites.cli import arguments, outputs
from suites.cli.arguments import positive_float, positive_int, positive_share, share
from suites.cli.terminal import note, say
from suites.model.config import ALLOCATORS, CompareConfig, flag
from suites.model.errors import ComparisonError, UsageError
from suites.results import commands, diagnoses, difference_text, files, unpaired
from suites.results.acceptance import NAMES, Acceptance, accept
from suites.results.comparisons import has_evidence


def main(argv: Sequence[str] | None = None, prog: str = "python -m suites.compare") -> int:
    config = CompareConfig(**arguments.parse(_parser(prog), argv))
    try:
        return _compare(config)
    except KeyboardInterrupt:
        note("interrupted")
        return 130
    except UsageError as error:
        cause = str(error)
    except Exception as error:  # Python's own exit code would read as a regression
        traceback.print_exc()
        cause = f"unexpected {type(error).__name__}: {error}"
    note(f"could not compare: {cause}")
    outputs.fail(config, cause)
    return 2


def _compare(config: CompareConfig) -> int:
    stored = [name for name in (config.base, config.head) if name and name.lower().endswith(".parquet")]
    if config.calibrate and config.base is not None:
        raise ComparisonError("--calibrate compares the installed code with itself, so it takes no BASE")
    if config.base is None and not (config.calibrate or config.two_installs):
        raise ComparisonError("name a BASE: a git ref such as main, or two .parquet files")
    if len(stored) == 1:
        raise ComparisonError("give two .parquet files or git refs, not one of each")
    if any(map(diagnoses.is_diagnosis, stored)):
        return _compare_diagnoses(config, stored)
    if stored and (config.two_installs or config.plugin or config.workload_flags()):
        raise ComparisonError("stored runs take only the filters --suite, -k, --impl and --dtype")
    outputs.check(config, parquet=not config.calibrate)
    accepted = [Acceptance.parse(text, f"--accept {text}") for text in config.accept]

    if stored:
        base, head = map(files.read, stored)
        table = unpaired.compare_runs(base, head, config.threshold, config.peak_tolerance, config)
        table = accept(table, accepted)
        table = table.assign(rerun=commands.compare([*stored, *config.flags()]))
    else:
        from suites.comparison import calibration, live  # these import torch

        if config.calibrate:
            text, passed = calibration.calibrate(config, note)
            print(text, end="")
            outputs.write_markdown(config, text)
            return 0 if passed else 1
        table = live.compare(config, accepted, say, note)
    outputs.publish(config, table)
    if not has_evidence(table):
        raise ComparisonError("no case ran on both sides")
    return int(table["regression"].any())


def _compare_diagnoses(config: CompareConfig, paths: list[str]) -> int:
    if other := next((path for path in paths if not diagnoses.is_diagnosis(path)), None):
        raise ComparisonError(f"{other}: " + ("not a diagnosis" if Path(other).exists() else "no such file"))
    if stray := [name for name in config.unusual() if name not in ("base", "head", "markdown")]:
        raise ComparisonError(
            f"two diagnoses are compared by their bits alone, so {flag(stray[0])} does not apply"
        )
    same, lines = difference_text.compare(*map(diagnoses.read, paths))
    say("\n".join(lines))
    outputs.write_markdown(config, "".join(f"    {line}\n" for line in lines))  # as code, which stays text
    return int(not same)


def _parser(prog: str) -> ArgumentParser:
    parser, usual = arguments.parser(CompareConfig, prog=prog, description=__doc__), CompareConfig
    add = parser.add_argument
    add(
        "base",
        nargs="?",
        default=None,
        metavar="BASE",
        help="a git ref, or the .parquet file of a run or a diagnosis",
    )
    add("head", nargs="?", default=None, metavar="HEAD", help="the same (default: the working tree)")
    add("--base-python", metavar="PYTHON", help="the base's interpreter, and its torch (default: this one)")
    add("--head-python", metavar="PYTHON", help="the head's")
    smallest = f"the smallest slowdown that counts, as 5%% or 0.05 (default: {usual.threshold})"
    add("--threshold", type=positive_share, metavar="SHARE", help=smallest)
    growth = f"how far the peak may grow (default: {usual.peak_tolerance})"
    add("--peak-tolerance", type=share, metavar="SHARE", help=growth)
    intended = (
        f"let an intended change pass, in rows whose 'CASE IMPL' contains TEXT; gates: {', '.join(NAMES)}"
    )
    add("--accept", type=_acceptance, action="append", metavar="GATE[,GATE][:TEXT]", help=intended)
    trials = "measure this machine's false alarms and sensitivity, on N trials of each (default: %(const)s)"
    add("--calibrate", type=positive_int, nargs="?", const=40, metavar="N", help=trials)

    add = parser.add_argument_group("how to measure").add_argument
    seconds: dict[str, Any] = {"type": positive_float, "metavar": "SECONDS"}
    add("--device", help="auto, cpu, cuda or cuda:N (default: auto)")
    add("--threads", type=positive_int, metavar="N", help="CPU threads (default: 1, the steadiest)")
    add("--allocator", choices=ALLOCATORS, help=f"the CPU allocator (default: {usual.allocator})")
    add("--budget", **seconds, help=f"add no optional pairs past this time (default: {usual.budget})")
    add("--timeout", **seconds, help=f"give up on a call after this long (default: {usual.timeout})")

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="DIR", help="parquet goes to DIR/comparisons")
    add("--markdown", type=Path, metavar="FILE", help="write Markdown; GITHUB_STEP_SUMMARY always gets it")
    add("--benchmark-json", type=Path, metavar="FILE", help="write github-action-benchmark's JSON")
    return parser


def _acceptance(text: str) -> str:
    try:
        Acceptance.parse(text, "--accept")
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return text
