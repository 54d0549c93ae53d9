"""The step that runs the CUDA half of tests/ops, which only a checkout has."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from suites.engine import provenance
from suites.gpu_check.job import Job, Verdict, python
from suites.gpu_check.ledger import work_through

ROOT = Path(__file__).resolve().parents[2]  # or site-packages, where `tests` is another project's


def in_checkout() -> bool:
    return (ROOT / "kernels/embedlab").is_dir() and (ROOT / "tests/ops").is_dir()


def run(job: Job) -> Verdict:
    if not in_checkout():
        job.say("The op tests exist only in a checkout of embedlab. Run scripts/gpu-check there.")
        return Verdict.UNAVAILABLE
    if missing := [name for name in ("pytest", "hypothesis") if not find_spec(name)]:
        job.say(f"The op tests need {' and '.join(missing)}, so none ran.")
        return Verdict.UNAVAILABLE
    command = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "suites.gpu_check.pytest_plugin")
    command += ["--tb=short", "--no-summary", "--continue-on-collection-errors", "tests/ops"]
    tests = [path.read_bytes() for path in sorted(ROOT.glob("tests/**/*.py"))]
    return work_through(replace(job, code=provenance.fingerprint(job.code, *tests)), command, folder=ROOT)
