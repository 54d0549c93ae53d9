"""`embedlab gpu-check`: its arguments, its log and its exit code."""

import os
import time
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from suites.cli import arguments, terminal
from suites.gpu_check import session
from suites.gpu_check.job import Verdict
from suites.model.errors import UsageError
from suites.results.files import check_writable

# Half a minute under 8 and 9 minutes, for this process to start and for the last one to stop.
_DEFAULT_SECONDS, _NAMED_SECONDS = 450, 510
_OUT = "results/gpu-check"


def main(argv: Sequence[str] | None = None, prog: str = "embedlab gpu-check") -> int:
    known, default = ["build", *session.STEPS], session.default_steps()
    parser = ArgumentParser(
        prog=prog,
        description="Check and time the CUDA kernels on this GPU, offline. "
        "A later call with the same OUT_DIR goes on with what is left.",
        epilog="GPU_CHECK_SECONDS replaces the time limit. Exits with 1 if a step failed or ran out of time, "
        "and otherwise with 2 if the GPU or a tool was unavailable.",
    )
    add = parser.add_argument
    add("out", metavar="OUT_DIR", nargs="?", default=_OUT, help=f"for the log and results (default: {_OUT})")
    add("steps", metavar="STEP", nargs="*", help=f"{', '.join(known)} (default: {' '.join(default)})")
    args = parser.parse_args(argv)
    if args.out in known and not args.steps:
        parser.error(f"{args.out} is a step, and OUT_DIR comes first. For a folder, write ./{args.out}")
    if unknown := [name for name in args.steps if name not in known]:
        parser.error(f"there is no step {unknown[0]!r}; choose from {', '.join(known)}")
    limit = os.environ.get("GPU_CHECK_SECONDS") or str(_NAMED_SECONDS if args.steps else _DEFAULT_SECONDS)
    try:
        seconds = arguments.positive_int(limit)
    except ArgumentTypeError as error:
        parser.error(f"GPU_CHECK_SECONDS: {error}")
    try:
        return _check(Path(args.out).resolve(), list(dict.fromkeys(args.steps or default)), seconds)
    except (UsageError, OSError) as error:
        terminal.note(f"error: {error}")
        return 2


def _check(out: Path, names: list[str], seconds: int) -> int:
    deadline = time.monotonic() + seconds
    gpu = session.find_gpu()
    check_writable(out, "OUT_DIR")

    def say(text: str) -> None:
        text = terminal.plain(text.expandtabs())
        with (out / "gpu-check.log").open("a", encoding="utf-8") as log:
            log.write(f"{text}\n")
        terminal.say(text)

    say(f"==== {datetime.now(UTC):%Y-%m-%d %H:%M} UTC: {' '.join(names)}, within {seconds} s")
    outcomes = session.check(gpu, names, out, deadline, say)
    say("== summary")
    for step, verdict, taken in outcomes:
        say(f"{step:10} {verdict:12} {taken:3.0f} s")
    verdicts = {outcome.verdict for outcome in outcomes}
    if Verdict.UNFINISHED in verdicts:
        say("To go on with an unfinished step, name it in another call with this OUT_DIR.")
    if verdicts & {Verdict.FAILED, Verdict.UNFINISHED}:
        return 1
    return 2 if Verdict.UNAVAILABLE in verdicts else 0
