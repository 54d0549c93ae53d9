"""Checks the CUDA kernels on this GPU, offline. A later call with the same OUT_DIR goes on with the rest."""

import argparse
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from tests.cuda.gpu_check import checks, fingerprint, nvidia_tools, timings
from tests.cuda.gpu_check.job import Job, Verdict

# Half a minute under 8 and 9, for the last process to stop and for its results to be saved.
DEFAULT_SECONDS, NAMED_SECONDS = 450, 510
DEFAULT_STEPS = ("digests", "memcheck", "goals", "training", "tests")


def sweep(job: Job) -> Verdict:
    table = job.out / "sweep.csv"

    def size() -> int:
        return table.stat().st_size if table.exists() else 0

    failed = False
    while True:  # after a fault, a new process goes on from the table
        before = size()
        verdict = job.python("tests.cuda.sweep", table).verdict
        failed |= verdict is Verdict.FAILED
        if verdict is not Verdict.FAILED or size() <= before:
            return Verdict.FAILED if failed else verdict


# Each step with its weight: it may take that share of the time that is left, against the steps after it.
STEPS: dict[str, tuple[Callable[[Job], Verdict], int]] = {
    "digests": (checks.digests, 1),
    "memcheck": (nvidia_tools.sanitize, 2),
    "goals": (timings.goals, 6),
    "training": (timings.training, 3),
    "tests": (checks.tests, 2),
    "sweep": (sweep, 6),
    "ncu": (nvidia_tools.ncu, 4),
    "racecheck": (nvidia_tools.sanitize, 2),
    "synccheck": (nvidia_tools.sanitize, 2),
    "benchmark": (timings.benchmark, 6),
}


def check(whole: Job, names: list[str]) -> int:
    summary: list[tuple[str, Verdict, float]] = []

    def step(job: Job, work: Callable[[Job], Verdict]) -> Verdict:
        job.say(f"== {job.name}")
        started = time.monotonic()
        try:
            verdict = work(job)
        except Exception:  # such as a damaged file in OUT_DIR, which need not cost the other steps
            job.say(traceback.format_exc())
            verdict = Verdict.FAILED
        summary.append((job.name, verdict, time.monotonic() - started))
        return verdict

    def machine(job: Job) -> Verdict:
        verdict = job.python("tests.cuda.prepare", "machine").verdict
        return Verdict.UNAVAILABLE if verdict is Verdict.FAILED else verdict

    def build(job: Job) -> Verdict:
        return job.python("tests.cuda.prepare", "build-sweep" if "sweep" in names else "build").verdict

    if all(step(whole.share(1, work.__name__), work) is Verdict.OK for work in (machine, build)):
        names = [name for name in names if name != "build"]
        for place, name in enumerate(names):
            work, weight = STEPS[name]
            step(whole.share(weight / sum(STEPS[later][1] for later in names[place:]), name), work)

    whole.say("== summary")
    for name, verdict, seconds in summary:
        whole.say(f"{name:10} {verdict:12} {seconds:3.0f} s")
    verdicts = {verdict for _, verdict, _ in summary}
    if Verdict.UNFINISHED in verdicts:
        whole.say("To go on with an unfinished step, name it in another call with this OUT_DIR.")
    if verdicts & {Verdict.FAILED, Verdict.UNFINISHED}:
        return 1
    return 2 if Verdict.UNAVAILABLE in verdicts else 0


def main() -> int:
    known = ["build", *STEPS]
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("out", metavar="OUT_DIR", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "steps",
        metavar="STEP",
        nargs="*",
        default=[],
        help=f"{', '.join(known)} (default: {' '.join(DEFAULT_STEPS)})",
    )
    args = parser.parse_args()
    if unknown := [name for name in args.steps if name not in known]:
        parser.error(f"there is no step {unknown[0]!r}; choose from {', '.join(known)}")
    seconds = os.environ.get("GPU_CHECK_SECONDS") or str(NAMED_SECONDS if args.steps else DEFAULT_SECONDS)
    if not re.fullmatch(r"[1-9][0-9]*", seconds):
        parser.error(f"GPU_CHECK_SECONDS must be a whole number above 0, not {seconds!r}")

    names = list(dict.fromkeys(args.steps or DEFAULT_STEPS))
    whole = Job("gpu-check", args.out, time.monotonic() + int(seconds))
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        whole.say(f"==== {datetime.now(UTC):%Y-%m-%d %H:%M} UTC: {' '.join(names)}, within {seconds} s")
    except OSError as error:
        parser.error(f"cannot write to {args.out} ({error.strerror}); choose another OUT_DIR")
    os.chdir(fingerprint.ROOT)
    os.environ.pop("TORCH_CUDA_ARCH_LIST", None)  # containers list many GPUs, and each costs a compilation
    return check(whole, names)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
