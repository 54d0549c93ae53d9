"""Against a real one-node Slurm: `.ci/with-slurm python -m pytest tests/slurm`."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from suites import run, store
from suites.runner import slurm
from tests.suite.helpers import config

ROOT = Path(__file__).parents[2]
# Never on a cluster that merely happens to be reachable: the tests cancel jobs and use a local folder.
needs_slurm = pytest.mark.skipif(
    "EMBEDLAB_TEST_SLURM" not in os.environ, reason="no test Slurm is running; .ci/with-slurm starts one"
)
CASES = [
    "--preset=smoke",
    "--retime=0",
    "--suite=embedding",
    "--impl=torch,held",
    "-ksmall/forward",
    "-ksmall/backward/float32",
]

# Holds the first shard inside its second case for as long as the file `hold` exists.
PLUGIN = """
import pathlib, time
import torch, suites

@suites.implementation("held", "embedding")
def held(indices, weight):
    if weight.requires_grad and indices.dtype == torch.int64:
        pathlib.Path("reached").touch()
        while pathlib.Path("hold").exists():
            time.sleep(0.05)
    return torch.nn.functional.embedding(indices, weight)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a folder"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "kernels")]))
    return folder


def start(*flags):
    command = [sys.executable, "-m", "suites.run", "--executor=slurm", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert not process or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def queue():
    return subprocess.check_output(
        ["squeue", "--noheader", "--array", "--format=%i %P %l %m"], text=True
    ).splitlines()


@needs_slurm
def test_a_cancelled_job_and_an_interrupted_supervisor_lose_nothing(folder):
    Path("plugin.py").write_text(PLUGIN)
    Path("hold").touch()
    options = ["--slurm-shards=2", "--slurm-partition=test", "--slurm-time=9"]
    process = start(*CASES, "--device=cpu", "--plugin=plugin.py", *options)
    wait_for(Path("reached").exists, process)
    (partial,) = folder.glob("results/slurm/*/shard-1/*.parquet")
    saved = pd.read_parquet(partial)
    (job,) = [line.split()[0] for line in queue() if re.fullmatch(r"\d+_0 test 9:00 7G", line)]
    subprocess.run(["scancel", job], check=True)

    # The supervisor resubmits by itself. Then it is interrupted too, and --resume takes over.
    assert any("was lost after 1 cases" in line for line in process.stdout)
    assert any("Shard 1/2 is job" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert "--resume" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    wait_for(lambda: not queue())
    Path("hold").unlink()
    process = start("--resume")
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output

    (merged,) = store.list_files("results")
    rows = pd.read_parquet(merged)
    assert len(rows) == len(rows.drop_duplicates(["case", "impl"])) == 8
    assert rows[["run_id", "status", "cases_planned", "device"]].drop_duplicates().values.tolist() == [
        [merged.stem, "ok", 4, "cpu"]
    ]
    assert set(saved["time_median_s"]) < set(rows["time_median_s"])  # kept, not measured again


@needs_slurm
@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--slurm-partition=nowhere", "invalid partition"),
        ("--slurm-gpus=1", "Invalid generic resource"),
        ("--suite=typo", "unknown name"),
    ],
)
def test_refusals_are_passed_on(folder, flag, cause, capsys):
    assert run.main(["--executor=slurm", "--preset=smoke", flag]) == 2
    assert cause in capsys.readouterr().err
    assert not queue()


@needs_slurm
def test_a_job_that_cannot_run_is_not_resubmitted(folder, capsys):
    assert run.main(["--executor=slurm", "--preset=smoke", "--slurm-shards=1", "--device=abacus"]) == 2
    output = capsys.readouterr()
    assert "shard-1 could not run: --device" in output.err
    assert output.out.count("is job") == 1


def test_without_slurm(folder, monkeypatch, capsys):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PATH", str(folder))
    assert run.main(["--executor=slurm"]) == 2
    assert "login node" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "memory"),
    [
        (["--device=cuda"], "20G"),
        (["--device=cuda:all", "--slurm-gpus=h100:2"], "40G"),
        (["--device=cuda", "--slurm-option=mem-per-cpu=9G"], None),
    ],
)
def test_jobs_ask_for_the_memory_of_their_references(folder, flags, memory):
    plan = slurm._plan(config(*flags), flags, folder, print) / "sweep.json"
    assert json.loads(plan.read_text())["sbatch"]["additional_parameters"].get("mem") == memory
