"""One call: its steps in order, each with a share of the time."""

import os
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import embedlab
from suites import devices
from suites.devices import Device, cuda
from suites.engine import provenance
from suites.gpu_check import nvidia_tools, op_tests, sweep, timings, tuning
from suites.gpu_check.job import Job, Verdict, worker
from suites.gpu_check.ledger import work_through
from suites.model.config import Notify
from suites.model.errors import UsageError
from suites.results.words import size


class Check(NamedTuple):
    run: Callable[[Job], Verdict]
    weight: int  # it may take this share of the time that is left, against the steps after it


class Outcome(NamedTuple):
    step: str
    verdict: Verdict
    seconds: float


def _checks(job: Job) -> Verdict:
    return work_through(job, worker(job.name))


STEPS = {
    "digests": Check(_checks, 3),
    "memcheck": Check(nvidia_tools.sanitize, 4),
    "goals": Check(timings.goals, 7),
    "training": Check(timings.training, 3),
    "tests": Check(_checks, 3),
    "ops": Check(op_tests.run, 2),
    "sweep": Check(sweep.run, 6),
    "ncu": Check(nvidia_tools.ncu, 4),
    "racecheck": Check(nvidia_tools.sanitize, 2),
    "synccheck": Check(nvidia_tools.sanitize, 2),
    "benchmark": Check(timings.benchmark, 6),
}


def default_steps() -> list[str]:
    return ["digests", "memcheck", "goals", "training", "tests", *(["ops"] if op_tests.in_checkout() else [])]


def find_gpu() -> Device:
    """The first GPU. Raises UsageError, before any build, if the kernels cannot be built for it."""
    count, why_none = cuda.count()
    if not count:
        raise UsageError(f"there is no GPU to check, because {why_none}")
    os.environ.pop("TORCH_CUDA_ARCH_LIST", None)  # containers list many GPUs, and each costs a compilation
    try:
        tuning.library()
    except embedlab.BuildError as error:
        raise UsageError(str(error)) from error
    return devices.get("cuda:0")


def check(gpu: Device, names: Sequence[str], out: Path, deadline: float, say: Notify) -> list[Outcome]:
    """Builds the kernels, and then runs the named steps until `deadline`, which is on `time.monotonic`."""
    software = provenance.software(())
    versions = (
        f"Python {software.python_version}, torch {software.torch_version}, CUDA {software.cuda_version}"
    )
    say(f"{gpu.model} with {size(gpu.memory_bytes)}; {versions}")
    whole = Job("build", gpu, software.code_fingerprint, out, deadline, say)
    build = worker("build", *(tuning.BATCHES if "sweep" in names else ()))
    outcomes = [_run(whole, lambda job: job.run(build).verdict)]
    if outcomes[0].verdict is not Verdict.OK:
        return outcomes
    names = [name for name in names if name != "build"]
    for place, name in enumerate(names):
        share = STEPS[name].weight / sum(STEPS[later].weight for later in names[place:])
        job = replace(whole, name=name, deadline=time.monotonic() + share * whole.left())
        outcomes.append(_run(job, STEPS[name].run))
    return outcomes


def _run(job: Job, step: Callable[[Job], Verdict]) -> Outcome:
    job.say(f"== {job.name}")
    started = time.monotonic()
    try:
        verdict = step(job)
    except Exception as error:  # such as a damaged file in OUT_DIR, which need not cost the other steps
        job.say(f"error: {error}" if isinstance(error, UsageError) else traceback.format_exc())
        verdict = Verdict.FAILED
    return Outcome(job.name, verdict, time.monotonic() - started)
