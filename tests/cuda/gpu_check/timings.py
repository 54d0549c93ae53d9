"""The steps that time cases through `python -m suites.run`.

Each attempt is a new run of the cases that OUT_DIR lacks, since --resume refuses other hardware. Its rows
then join the step's one file for this code and GPU model.
"""

import csv
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from suites import store
from tests.cuda.gpu_check import fingerprint
from tests.cuda.gpu_check.job import PYTHON, Job, Verdict

GOAL_IMPLS = "torch,torch-deterministic,torch-index-add,embedlab,embedlab-index-add"
# Each group has its own share of the time. The first three reach every goal; the last is slow to set up.
GOAL_CASES = (
    (
        "gather/square/layout=dim0/forward/float32/int64",
        "gather/square/layout=dim0/backward/float32/int64",
        "gather/square/layout=dim1/backward/float32/int64",
        "gather/square-skewed/layout=dim0/backward/float32/int64",
        "gather/logits/layout=column/backward/float32/int64",
    ),
    (
        "embedding_bag/narrow/mode=sum/forward/float32/int64",
        "embedding_bag/narrow/mode=sum/backward/float32/int64",
    ),
    (
        "embedding/gpt2/forward/float32/int64",
        "embedding/gpt2/backward/float32/int64",
        "embedding/gpt2/backward/bfloat16/int64",
        "embedding/narrow/forward/float32/int64",
        "embedding/narrow/backward/float32/int64",
    ),
    (
        "embedding_bag/recsys-large/mode=sum/forward/bfloat16/int64",
        "embedding_bag/recsys-large/mode=sum/backward/bfloat16/int64",
    ),
)
STEP_CASES = tuple(
    f"training_step/{load}-large-batch/op=embedding_bag,optimizer={optimizer}/step/float32/int64"
    for load, optimizer in (
        ("criteo-one-hot", "sgd"),
        ("criteo-multi-hot", "adagrad"),
        ("recsys", "adagrad"),
        ("recsys", "sgd"),
    )
)
_RUN = (PYTHON, "-m", "suites.run", "--device", "cuda")
_REPORT_S = 10  # the table of targets is made even when the time is up


def goals(job: Job) -> Verdict:
    return _judged(job, _time(job, GOAL_CASES, "--impl", GOAL_IMPLS, "--profile"))


def training(job: Job) -> Verdict:
    """Without FBGEMM's GPU build its rows are skipped, and the goal's cell stays empty."""
    return _judged(
        job, _time(job, [STEP_CASES], "--impl", "torch-sparse,embedlab-sparse,fbgemm", "--profile")
    )


def _judged(job: Job, verdict: Verdict) -> Verdict:
    if not _stored(job):
        return verdict
    report = replace(job, deadline=max(job.deadline, time.monotonic() + _REPORT_S))
    judged = report.python("benchmarks.targets", job.out).verdict
    return judged if verdict is Verdict.OK else verdict


def benchmark(job: Job) -> Verdict:
    return _time(job, None)


def _time(job: Job, groups: Sequence[Sequence[str]] | None, *flags: str) -> Verdict:
    """Times the cases in `groups`, or else all of the default preset."""
    listing = job.run([*_RUN, "--list", *flags], echo=False)
    if listing.status != 0:
        job.say(listing.output)
        return listing.verdict
    listed = re.findall(r"^(\w+/\S+) +\S+$", listing.output, re.MULTILINE)
    for case in (case for group in groups or () for case in group if case not in listed):
        job.say(f"The default preset has no {case} on this GPU.")
    groups = [[case for case in group if case in listed] for group in groups or [listed]]
    planned = sum(map(len, groups))

    def missing(group: Sequence[str]) -> list[str]:
        done = {row["case"] for row in _stored(job)}
        return [case for case in group if case not in done]

    verdicts = set()
    for _ in range(2):  # the second round spends what the quicker groups left over
        waiting = [cases for group in groups if (cases := missing(group))]
        for place, cases in enumerate(waiting):
            verdicts.add(_attempt(job.share(1 / (len(waiting) - place)), cases, flags, planned))
        if Verdict.UNFINISHED not in verdicts:
            break

    left = sum(len(missing(group)) for group in groups)
    job.say(f"{planned - left} of {planned} cases are done.")
    ours = [row for row in _stored(job) if row["origin"] == "ours"]
    for row in (row for row in ours if row["status"] != "ok"):
        job.say(f"{row['status']}: {row['case']} {row['impl']}: {row['reason']}")
    if Verdict.FAILED in verdicts or any(row["status"] in store.FAILURES for row in ours):
        return Verdict.FAILED
    if left and Verdict.UNFINISHED in verdicts:
        return Verdict.UNFINISHED
    return Verdict.OK if not left and any(row["status"] == "ok" for row in ours) else Verdict.FAILED


def _attempt(job: Job, cases: Sequence[str], flags: Sequence[str], planned: int) -> Verdict:
    with tempfile.TemporaryDirectory() as folder:
        try:
            keywords = [word for case in cases for word in ("-k", case)]
            return job.run([*_RUN, "--out", folder, *flags, *keywords]).verdict
        finally:
            for path in store.list_files(folder):
                _keep(job, path, planned)


def _stem(job: Job) -> str:
    return f"{job.name}-{fingerprint.of('kernels', 'suites')}"


def _stored(job: Job) -> list[store.Row]:
    paths = job.out.glob(f"{_stem(job)}-*.parquet")
    return [
        r
        for path in paths
        for r in store.read_table(path, ["case", "impl", "origin", "status", "reason"]).to_pylist()
    ]


def _keep(job: Job, run: Path, planned: int) -> None:
    done = {row["case"] for row in _stored(job)}
    rows = [row for row in store.read_table(run).to_pylist() if row["case"] not in done]
    if not rows:
        return
    model = re.sub(r"[^A-Za-z0-9]+", "-", rows[0]["device_name"])
    path = job.out / f"{_stem(job)}-{model}.parquet"
    joined = [*(store.read_table(path).to_pylist() if path.exists() else []), *rows]
    one_run = {name: joined[0][name] for name in ("run_id", "started_at")}
    store.write(path, [row | one_run | {"cases_planned": planned, "profile_path": None} for row in joined])
    job.say(f"That run was moved into {path}. It needs no --resume.")
    if profiled := [row for row in rows if row["profile_path"]]:
        _keep_kernel_times(job.out / "kernels.csv", path.stem, profiled, run.parent)


def _keep_kernel_times(path: Path, run: str, rows: Sequence[store.Row], folder: Path) -> None:
    """One table in place of three files for each row, so that OUT_DIR stays easy to carry."""
    with path.open("a", newline="") as file:
        writer = csv.writer(file)
        if not file.tell():
            writer.writerow(["run", "case", "impl", "kernel", "launches", "time_s"])
        for row in rows:
            writer.writerows(
                [run, row["case"], row["impl"], entry["name"], entry["launches"], entry["self_time_s"]]
                for entry in pq.read_table(folder / row["profile_path"] / "kernels.parquet").to_pylist()
                if entry["kind"] == "kernel"
            )
