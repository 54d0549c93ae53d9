"""The steps that time cases. Each is one run in OUT_DIR, which a later call resumes."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from suites import results
from suites.gpu_check import tables
from suites.gpu_check.goals import OP_IMPLS, STEP_CASES, STEP_IMPLS, TARGETS, op_cases
from suites.gpu_check.job import Job, Verdict
from suites.model.config import RunConfig
from suites.results import profiles, targets
from suites.runner import resume, session
from suites.runner.journal import Journal, journals

_CALL_LIMIT_S = 60  # the runner's own limit would let one hung kernel take all of a step's time


def goals(job: Job) -> Verdict:
    return _time(
        job, RunConfig(keywords=op_cases(job.gpu.memory_bytes), impl=OP_IMPLS, profile=True, retime=0)
    )


def training(job: Job) -> Verdict:
    return _time(job, RunConfig(keywords=STEP_CASES, impl=STEP_IMPLS, profile=True, retime=0))


def benchmark(job: Job) -> Verdict:
    return _time(job, RunConfig())


def _time(job: Job, config: RunConfig) -> Verdict:
    config = replace(config, device=job.gpu.name, out=str(job.out), timeout=_CALL_LIMIT_S)
    if not (journal := _measure(job, config)):
        job.say("The time ran out before a case was done.")
        return Verdict.UNFINISHED
    rows = results.read(journal.path)
    job.say(f"{len(journal.done)} of {rows['cases_planned'].iloc[0]} cases are done, in {journal.path}.")
    remarked = rows[(rows["status"] != "ok") | rows["reason"].notna()]
    for (status, impl, reason), same in remarked.groupby(["status", "impl", "reason"], dropna=False):
        job.say(f"{status}: {impl} on {', '.join(same['case'])}: {reason}")
    _keep_kernel_times(job.out, rows)
    ours = rows.loc[rows["origin"] == "ours", "status"]
    if (ours == "ok").any():
        races = targets.races(rows)
        timed = [target for target in TARGETS if len(targets.ratios(races, target))]
        job.say("\n".join(targets.report({job.gpu.model: races}, timed)))
    if ours.isin(results.FAILURES).any():
        return Verdict.FAILED
    if not journal.finished:
        return Verdict.UNFINISHED
    return Verdict.OK if (ours == "ok").any() else Verdict.FAILED


def _measure(job: Job, config: RunConfig) -> Journal | None:
    """Goes on with a run of these flags, code and hardware, or else starts one. None if no case is done."""

    def runs() -> list[Journal]:
        return [each for each in journals(job.out) if each.notes["flags"] == resume.notes(config)["flags"]]

    def progress(number: int, total: int, case: str) -> None:
        job.say(f"[{number}/{total}] {case}")

    earlier = runs()
    for journal in [*earlier, None]:
        with suppress(resume.Changed):
            with suppress(TimeoutError):
                session.run(config, journal, job.say, progress, config.keywords, job.left())
            if journal:
                return journal
    return next((new for new in runs() if new.path not in [old.path for old in earlier]), None)


def _keep_kernel_times(out: Path, rows: pd.DataFrame) -> None:
    """One table for all of the profiles, so that OUT_DIR can be carried elsewhere without their folder."""
    kept = {(row["run"], row["case"], row["impl"]) for row in tables.read(out / "kernels.csv")}
    added = []
    for run, case, impl, folder in rows[["run_id", "case", "impl", "profile_path"]].dropna().to_numpy():
        if (run, case, impl) not in kept and (out / folder).is_dir():
            kernels = profiles.read(out / folder).kernels.query("kind == 'kernel'")
            added += [
                {"run": run, "case": case, "impl": impl, "kernel": name, "launches": count, "time_s": seconds}
                for name, count, seconds in kernels[["name", "launches", "self_time_s"]].to_numpy()
            ]
    tables.append(out / "kernels.csv", added)
