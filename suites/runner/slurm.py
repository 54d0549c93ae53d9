"""`--executor slurm`: run the shards as a job array, resubmit lost ones, and merge them into one run."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from suites import results
from suites.model.config import Notify, RunConfig
from suites.model.errors import UsageError, cause_in
from suites.results.files import check_writable
from suites.runner import resume
from suites.runner.journal import Journal, journals

ATTEMPTS = 3  # for a shard that is lost without finishing a further case
_PROCESSES_GIB = 6  # the runner, its workers and the compilers
_PLAN, _EXIT_CODE, _OUTPUT = "sweep.json", "exit-code", "output.log"
_SITE_SETTINGS = ("SLURM_CONF", "SLURM_JWT", "SBATCH_")


@dataclass(frozen=True)
class Sweep:
    """What was asked for. It is stored beside the shards, for --resume."""

    argv: list[str]
    cwd: str
    shards: int
    sbatch: dict[str, Any]
    flags: dict[str, Any] = field(default_factory=dict)  # those that are not at their defaults


def run(config: RunConfig, given: dict[str, Any], argv: list[str], say: Notify) -> Path:
    """The merged run's file. `given` holds the flags that `argv` names."""
    if config.shard:
        raise UsageError("--executor slurm chooses the shards itself: use --slurm-shards, not --shard")
    if not find_spec("submitit"):
        raise UsageError('--executor slurm needs submitit: run pip install ".[slurm]" in a clone')
    if not all(map(shutil.which, ("sbatch", "squeue", "scancel", "srun"))):
        raise UsageError("--executor slurm needs Slurm's commands on PATH: run it on a login node")
    home = Path(config.out).resolve() / "slurm"
    if "%" in str(home):
        raise UsageError("--out: Slurm would expand the % in this path; choose another folder")
    check_writable(home)
    folder = _unfinished(home) if config.resume else _plan(config, argv, home, say)
    try:
        with FileLock(folder / ".lock", timeout=0):
            sweep = Sweep(**json.loads((folder / _PLAN).read_text()))
            resume.check_flags(
                folder, given, {"executor": "slurm", "threads": sweep.sbatch["cpus_per_task"]} | sweep.flags
            )
            _supervise(sweep, folder, say)
            return _merge(folder, Path(config.out))
    except Timeout:
        raise UsageError(f"another process is still supervising {folder}") from None
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_outlook(folder)) from None


def _plan(config: RunConfig, argv: list[str], home: Path, say: Notify) -> Path:
    from suites.catalog import registry, selection  # these import torch

    gpus = config.slurm_gpus or ("1" if "cuda" in config.device.lower() else None)
    on_gpus = int(gpus.rpartition(":")[2]) if gpus and config.device != "cpu" else 0
    tasks = selection.select(config, "cuda" if on_gpus else "cpu", say=say)  # typos fail before the queue
    threads = config.threads or 1
    options = {name: value or True for name, _, value in (o.partition("=") for o in config.slurm_option)}
    if not any(name.startswith(("mem", "SBATCH_MEM")) for name in (*options, *os.environ)):
        # Slurm's default is often 2 GB a CPU. Twice, since one worker retains its heap while another runs.
        cases = [(registry.SUITES[task.case.suite], task.case) for task in tasks]
        most = max((suite.host_footprint if on_gpus else suite.footprint)(case) for suite, case in cases)
        options["mem"] = f"{max(1, on_gpus) * (_PROCESSES_GIB + math.ceil(2 * most / 2**30))}G"
    sbatch = {
        "partition": config.slurm_partition,
        "gpus_per_node": gpus,
        "time": config.slurm_time,
        "cpus_per_task": threads,
        "additional_parameters": options,
    }
    shards = min(config.slurm_shards, len(tasks))
    sweep = Sweep([*argv, f"--threads={threads}"], str(Path.cwd()), shards, sbatch, config.unusual())
    folder = home / results.new_run_id()
    folder.mkdir()
    (folder / _PLAN).write_text(json.dumps(asdict(sweep), indent=1))
    return folder


def _unfinished(home: Path) -> Path:
    plans = sorted(home.glob(f"*/{_PLAN}"))
    if not plans:
        raise UsageError(f"--resume: {home} holds no unfinished sweep")
    return plans[-1].parent


def _supervise(sweep: Sweep, folder: Path, say: Notify) -> None:
    shards = {number: folder / f"shard-{number}" for number in range(1, sweep.shards + 1)}
    name = f"embedlab-{folder.name}"
    fruitless: Counter[tuple[int, int]] = Counter()  # losses, by shard and by how many cases it had by then
    jobs: dict[int, str] = {}
    if _queued(name, patience=1):  # left by a supervisor that was killed
        _cancel(name)
        while _queued(name):
            time.sleep(1)
    waiting = [number for number, shard in shards.items() if not _finished(shard)]
    try:
        while waiting or jobs:
            if waiting:
                jobs |= _submit(sweep, folder, name, {number: shards[number] for number in waiting})
                for number in waiting:
                    say(f"Shard {number}/{sweep.shards} is job {jobs[number]}.")
                waiting, pause = [], 0.5
            time.sleep(pause := min(1.1 * pause, 20))  # ever gentler on the controller
            queued = _queued(name)
            for number in [number for number, job in jobs.items() if job not in queued]:
                job, shard = jobs.pop(number), shards[number]
                if _finished(shard):
                    say(f"Shard {number}/{sweep.shards} is finished.")
                    continue
                _raise_if_refused(shard)
                cases = len(journal.done) if (journal := _journal(shard)) else 0
                fruitless[number, cases] += 1
                if fruitless[number, cases] == ATTEMPTS:
                    raise UsageError(f"shard {number} was lost {ATTEMPTS} times. {_outlook(folder)}")
                say(f"Shard {number}/{sweep.shards} (job {job}) was lost after {cases} cases; resubmitting.")
                waiting.append(number)
    finally:
        if waiting or jobs:
            _cancel(name)


def _submit(sweep: Sweep, folder: Path, name: str, shards: dict[int, Path]) -> dict[int, str]:
    import submitit

    executor = submitit.SlurmExecutor(folder / "logs")
    executor.update_parameters(job_name=name, wckey=None, **sweep.sbatch)
    commands = []
    for number, shard in shards.items():
        shard.mkdir(exist_ok=True)
        (shard / _EXIT_CODE).unlink(missing_ok=True)
        # Later flags win. --resume starts the shard, or goes on where an earlier job stopped.
        own = ["--executor=local", f"--shard={number}/{sweep.shards}", f"--out={shard}", "--resume"]
        commands.append([sys.executable, "-m", "suites.run", *sweep.argv, *own])
    site = {key: value for key, value in os.environ.items() if key.startswith(_SITE_SETTINGS)}
    try:
        with submitit.helpers.clean_env():  # so that a job around this one passes nothing on
            os.environ.update(site)
            jobs = executor.map_array(_job, commands, [sweep.cwd] * len(shards), list(shards.values()))
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise UsageError(f"Slurm refused the jobs: {' '.join(str(error).split())}") from error
    return {number: job.job_id for number, job in zip(shards, jobs, strict=True)}


def _job(command: list[str], cwd: str, shard: Path) -> None:
    """Runs on the node."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # submitit's early warning: each case is saved anyway
    with (shard / _OUTPUT).open("ab") as log:
        code = subprocess.run(command, cwd=cwd, stdout=log, stderr=log).returncode
    (shard / _EXIT_CODE).write_text(str(code))


def _queued(name: str, patience: int = 20) -> set[str]:
    """The jobs that are pending, running or ending. Not sacct, which needs accounting."""
    command = ["squeue", "--noheader", "--all", "--array", f"--name={name}", "--format=%i"]
    while (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        if not (patience := patience - 1):
            raise UsageError(f"squeue failed: {' '.join(done.stderr.split())}")
        time.sleep(15)
    return set(done.stdout.split())


def _cancel(name: str) -> None:
    subprocess.run(["scancel", f"--name={name}"], capture_output=True)


def _journal(shard: Path) -> Journal | None:
    return next(journals(shard), None)


def _finished(shard: Path) -> bool:
    journal = _journal(shard)
    return journal.finished if journal else _exit_code(shard) == "0"  # a shard without cases has no file


def _exit_code(shard: Path) -> str | None:
    return (shard / _EXIT_CODE).read_text() if (shard / _EXIT_CODE).exists() else None


def _raise_if_refused(shard: Path) -> None:
    """The runner stopped by itself, so another job would only say the same."""
    if _exit_code(shard) in ("1", "2"):
        cause = cause_in((shard / _OUTPUT).read_text(errors="replace")).removeprefix("error: ")
        raise UsageError(f"{shard.name} could not run: {cause} (see {shard / _OUTPUT})")


def _merge(folder: Path, out: Path) -> Path:
    shards = sorted(folder.glob("shard-*"))
    merged = results.merge([journal.path for shard in shards if (journal := _journal(shard))], out)
    for profiles in folder.glob("shard-*/profiles"):  # rows name them relative to the run's folder
        shutil.copytree(profiles, out / "profiles", dirs_exist_ok=True)
    (folder / _PLAN).rename(folder / "merged.json")
    return merged


def _outlook(folder: Path) -> str:
    return f"Finished cases and logs are in {folder}; --executor slurm --resume runs the rest."
