"""The steps under compute-sanitizer and ncu. Each first tries its tool on torch alone."""

import csv
import os
import re
import shutil
import tempfile
from pathlib import Path

from suites.gpu_check import tables
from suites.gpu_check.job import Ended, Job, Verdict, python, worker
from suites.gpu_check.ledger import Ledger, work_through

_TRIAL = "import torch; print('sum', int(torch.ones(3, device='cuda').sum()))"
_REFUSAL = re.compile(r"^(==ERROR==|=+ Error:|==WARNING== No kernels were profiled)", re.MULTILINE)
_FINDING = re.compile(r"^=+ +at |Race reported", re.MULTILINE)
_SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "LaunchStats", "Occupancy", "WarpStateStats")
_COLUMNS = ("ID", "Kernel Name", "Section Name", "Metric Name", "Metric Unit", "Metric Value")


def sanitize(job: Job) -> Verdict:
    """Runs the compute-sanitizer tool that the job is named for."""
    options = ["--tool", job.name, "--error-exitcode", "1", "--print-limit", "20"]
    options += ["--report-api-errors", "no", "--kernel-name", "kns=embedlab", "--kernel-name", "kns=cub"]
    tool = _usable(job, "compute-sanitizer", options)
    if isinstance(tool, Verdict):
        return tool

    def review(ledger: Ledger, ended: Ended, ran: list[str]) -> None:
        # A race fails no case, and a process that runs out of time has no exit status.
        if _FINDING.search(ended.output) or (ended.status and ran and not ledger.having("failed")):
            ledger.record([f"{job.name}'s report in the log"], "failed")

    # Without torch's caching, each tensor has its true bounds.
    variables = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return work_through(job, [*tool, *worker("sanitized")], variables, review)


def ncu(job: Job) -> Verdict:
    options = ["--clock-control", "none", *(word for name in _SECTIONS for word in ("--section", name))]
    tool = _usable(job, "ncu", options)
    if isinstance(tool, Verdict):
        return tool
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report"

        def review(ledger: Ledger, ended: Ended, ran: list[str]) -> None:
            lines = report.read_text(errors="replace").splitlines() if report.exists() else []
            report.unlink(missing_ok=True)
            for line in (line for line in lines if not line.startswith(('"', "==PROF=="))):
                job.say(line)
            rows = list(csv.DictReader(line for line in lines if line.startswith('"')))
            if ended.status != 0 or not rows:
                ledger.record(ran, "interrupted" if ended.status is None else "failed")
            elif ran:
                about = {"Code": job.code, "Case": ran[0]}
                metrics = [
                    {name: row.get(name) for name in _COLUMNS} for row in rows if row.get("Metric Name")
                ]
                tables.append(job.out / "ncu.csv", [about | metric for metric in metrics])

        command = [*tool, "--profile-from-start", "off", "--csv", "--log-file", report]
        return work_through(job, [*command, *worker("profiled")], review=review)


def _usable(job: Job, name: str, options: list[str]) -> list[str] | Verdict:
    """The tool's command, or the step's verdict if the tool cannot be used."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    program = shutil.which(name) or shutil.which(name, path=f"{home}/bin")
    if not program:
        job.say(
            f"{name} is missing, so nothing was checked. Put it on PATH, or set CUDA_HOME to its toolkit."
        )
        return Verdict.UNAVAILABLE
    trial = job.run([program, *options, *python("-c", _TRIAL)], echo=False)
    if trial.status is None:
        return Verdict.UNFINISHED
    if trial.status or "sum 3" not in trial.output or _REFUSAL.search(trial.output):
        job.say(trial.output[:2000])
        job.say(f"{name} does not work on this device even with torch alone, so nothing was checked.")
        return Verdict.UNAVAILABLE
    return [program, *options]
