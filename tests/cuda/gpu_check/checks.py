"""The steps that work through tests or cases, with a new process after each device fault."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tests.cuda.gpu_check import fingerprint
from tests.cuda.gpu_check.job import PYTHON, Ended, Job, Verdict
from tests.cuda.gpu_check.ledger import Ledger

# Hears how a process ended, and which items ran. They pass unless it says otherwise in the ledger.
Review = Callable[[Ledger, Ended, list[str]], None]


def digests(job: Job) -> Verdict:
    return pytest(job, "tests/cuda/test_digests.py::test_small")


def tests(job: Job) -> Verdict:
    return pytest(
        job, "tests/cuda/test_gpu.py", "tests/cuda/test_digests.py::test_large_on_cuda", "tests/ops"
    )


def pytest(job: Job, *paths: str) -> Verdict:
    command = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "tests.cuda.gpu_check.plugin"]
    command += ["--tb=short", "--no-summary", "--continue-on-collection-errors"]
    return work_through(job, [*command, "-k", "cuda and not emulated", *paths])


def work_through(
    job: Job,
    command: Sequence[object],
    variables: Mapping[str, str] | None = None,
    review: Review | None = None,
) -> Verdict:
    """Runs `command`, which follows the ledger, again and again for as long as it gets further."""
    ledger = Ledger(job.out / "progress.jsonl", f"{job.name}-{fingerprint.of('kernels', 'tests')}")
    ledger.record(ledger.having("started", "ran"), "interrupted")  # the last call was stopped
    verdicts = set()
    while True:
        settled = set(ledger.having("passed", "skipped", "failed"))
        ended = job.run(command, {**(variables or {}), **ledger.variables()})
        verdicts.add(ended.verdict)
        ledger.record(ledger.having("started"), "interrupted" if ended.status is None else "failed")
        if review:
            review(ledger, ended, ledger.having("ran"))
        ledger.record(ledger.having("ran"), "passed")
        got_further = set(ledger.having("passed", "skipped", "failed")) > settled
        if ended.status is None or not got_further or not ledger.left():
            break

    counts = Counter(ledger.states().values())
    job.say(", ".join(f"{count} {state}" for state, count in counts.items()) or "Nothing ran.")
    for item in ledger.having("failed"):
        job.say(f"failed: {item}")
    if Verdict.FAILED in verdicts or counts["failed"]:
        return Verdict.FAILED
    if Verdict.UNFINISHED in verdicts:
        return Verdict.UNFINISHED
    return Verdict.OK if counts["passed"] and not ledger.left() else Verdict.FAILED
