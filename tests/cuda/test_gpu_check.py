"""scripts/gpu-check and its sweep, as far as they run without a GPU."""

import csv
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from embedlab._build import CSRC
from tests.cuda import backends, cases, sweep

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/gpu-check"


def gpu_check(*arguments, cwd=None, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run([SCRIPT, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


def stand_ins(folder, python_cases):
    """Variables that replace Python and compute-sanitizer by scripts that print their arguments."""
    for name, body in {"python": f'case "$*" in {python_cases} esac', "compute-sanitizer": ""}.items():
        (folder / name).write_text(f'#!/bin/sh\necho "{name} got $*"\n{body}\n')
        (folder / name).chmod(0o755)
    return {"PYTHON": folder / "python", "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def verdicts(done):
    return dict(re.findall(r"^(\w+) +(ok|FAILED|TIMED OUT|cut short) ", done.stdout, re.MULTILINE))


def test_usage():
    done = gpu_check()
    assert done.returncode == 2
    assert "OUT_DIR" in done.stderr


def test_no_gpu_is_an_error(tmp_path):
    done = gpu_check(tmp_path, PYTHON=sys.executable, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert "sees no GPU" in (tmp_path / "gpu-check.log").read_text()


def test_all_steps_pass(tmp_path):
    done = gpu_check("the results", cwd=tmp_path, **stand_ins(tmp_path, ""))
    assert done.returncode == 0, done.stdout
    steps = "machine build tests digests memcheck racecheck synccheck smoke sweep benchmark"
    assert verdicts(done) == dict.fromkeys(steps.split(), "ok")
    assert (
        f"--device cuda --out {tmp_path}/the results" in (tmp_path / "the results/gpu-check.log").read_text()
    )


def test_it_goes_on_past_a_failure_and_a_hang(tmp_path):
    variables = stand_ins(tmp_path, "*test_digests*) exit 1;; *suites.run*) exec sleep 600;;")
    done = gpu_check(tmp_path / "out", GPU_CHECK_SECONDS=8, **variables)
    assert done.returncode == 1
    expected = {"digests": "FAILED", "smoke": "TIMED OUT", "sweep": "ok", "benchmark": "cut short"}
    assert verdicts(done).items() >= expected.items()


def test_the_sweep_covers_every_knob_and_keeps_the_bits(tmp_path):
    assert sweep.main([str(tmp_path / "sweep.csv"), "--emulated"]) == 0
    with (tmp_path / "sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    knobs = set(re.findall(r'\{"(\w+)", &tuning', (CSRC / "cuda/tuning.h").read_text()))
    assert {row["knob"] for row in rows} == knobs
    assert {row["same_bits"] for row in rows} == {"True"}


def test_the_sweep_reports_changed_bits(tmp_path, monkeypatch, capsys):
    forward = cases.Problem.forward
    monkeypatch.setattr(sweep, "KNOBS", {"window": (8,)})
    monkeypatch.setattr(cases.Problem, "forward", lambda problem: forward(problem) + time.perf_counter() % 1)
    assert sweep.main([str(tmp_path / "sweep.csv"), "--emulated"]) == 1
    assert "window=8 changed the bits" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "value"), [("threads", 48), ("threads", 512), ("window", 0), ("speed", 1)])
def test_tuning_refuses_what_the_kernels_cannot_take(name, value):
    with (
        backends.using("emulated") as kernels,
        pytest.raises(ValueError, match=name),
        kernels.tuned(name, value),
    ):
        pass
