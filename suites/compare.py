"""Compare two commits, two torch installs or two stored runs.

Exits 0 for no regression, 1 for a regression, and 2 if it could not compare.
"""

import argparse
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from suites.errors import UsageError


def main(argv: list[str] | None = None) -> int:
    outputs = None
    # Everything is inside, imports too: Python's own exit code for an exception would read as a regression.
    try:
        from suites.comparison import command
        from suites.comparison.outputs import Outputs

        args = _parser().parse_args(argv)
        outputs = Outputs(args.out, args.markdown, args.benchmark_json)
        return command.run(args, outputs)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except UsageError as error:
        cause = str(error)
    except Exception as error:
        traceback.print_exc()
        cause = f"unexpected {type(error).__name__}: {error}"
    print(f"could not compare: {cause}", file=sys.stderr)
    if outputs:
        outputs.fail(cause)
    return 2


def _parser() -> argparse.ArgumentParser:
    from suites import plugins, selection
    from suites.arguments import positive_float, positive_int
    from suites.comparison.statistics import DEFAULT_THRESHOLD
    from suites.devices.allocator import ALLOCATORS

    parser = argparse.ArgumentParser(prog="python -m suites.compare", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("base", nargs="?", metavar="BASE", help="a git ref, or a run's .parquet file")
    add("head", nargs="?", metavar="HEAD", help="the same (default: the working tree)")
    add(
        "--base-python", metavar="PYTHON", help="the base's interpreter, and so its torch (default: this one)"
    )
    add("--head-python", metavar="PYTHON", help="the head's")
    add(
        "--threshold",
        type=_share,
        default=DEFAULT_THRESHOLD,
        metavar="SHARE",
        help="the smallest slowdown that counts, as 5%% or 0.05 (default: %(default)s)",
    )
    add(
        "--calibrate",
        type=positive_int,
        nargs="?",
        const=40,
        metavar="N",
        help="measure this machine's false alarms and sensitivity, on N trials of each (default: 40)",
    )
    selection.add_arguments(parser, preset="smoke")
    plugins.add_arguments(parser)

    add = parser.add_argument_group("how to measure").add_argument
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    add(
        "--threads", type=positive_int, default=1, metavar="N", help="CPU threads (default: 1, the steadiest)"
    )
    add("--allocator", choices=ALLOCATORS, default="retained", help="the CPU allocator (default: retained)")
    seconds: dict[str, Any] = {"type": positive_float, "metavar": "SECONDS"}
    add(
        "--budget",
        default=180,
        help="add no pairs that would take the timing past this (default: 180)",
        **seconds,
    )
    add("--timeout", default=300, help="give up on a case that hangs for this long (default: 300)", **seconds)

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, default=Path("results"), metavar="DIR", help="parquet goes to DIR/comparisons")
    add("--markdown", type=Path, metavar="FILE", help="write Markdown; GITHUB_STEP_SUMMARY always gets it")
    add("--benchmark-json", type=Path, metavar="FILE", help="write github-action-benchmark's JSON")
    return parser


def _share(text: str) -> float:
    from suites.arguments import positive_float

    if text.endswith("%"):
        return positive_float(text[:-1]) / 100
    if (share := positive_float(text)) >= 1:
        raise argparse.ArgumentTypeError(f"{text} is ambiguous: write {share:g}% or {100 * share:g}%")
    return share


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job cleans up too
    sys.exit(main())
