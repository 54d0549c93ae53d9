"""scripts/gpu-check without a GPU: gpu_check_fakes.py stands in for every program that it starts."""

import csv
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from suites import store
from tests.cuda.gpu_check import fingerprint
from tests.cuda.gpu_check.timings import GOAL_CASES, STEP_CASES
from tests.suite.helpers import is_gone, wait_for

SCRIPT = fingerprint.ROOT / "scripts/gpu-check"
ALL_CASES = sorted(case for group in GOAL_CASES for case in group)
TESTS_WITH_FAULTS = """
import os, sys, types

faults = []

def synchronize():
    if faults:
        raise RuntimeError("CUDA error: planted")

cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=synchronize)
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)

def test_cuda_before(): synchronize()
def test_cuda_fault(): faults.append(1)
def test_cuda_between(): synchronize()
def test_cuda_crash(): os._exit(139)
def test_cuda_plain_failure(): assert 1 == 2, "the reason"
def test_cuda_after(): synchronize()
def test_cuda_emulated(): assert False
"""


class Machine:
    def __init__(self, home):
        self.home, self.out, self.script = home, home / "the results", SCRIPT
        (home / "bin").mkdir()
        for name in ("bash", "dirname"):
            (home / "bin" / name).symlink_to(shutil.which(name))
        fakes = Path(__file__).with_name("gpu_check_fakes.py")
        for name in ("python", "compute-sanitizer", "ncu"):
            real = f'[ "$1" = -P ] && exec "{sys.executable}" "$@"'
            (home / "bin" / name).write_text(
                f'#!/bin/sh\n{real}\nexec "{sys.executable}" -P "{fakes}" {name} "$@"'
            )
            (home / "bin" / name).chmod(0o755)

    def start(self, *steps, faults="", **variables):
        (self.home / "calls").write_text("")
        environment = os.environ | {"PYTHON": "bin/python", "PATH": self.home / "bin", "CUDA_HOME": self.home}
        environment |= {"CALLS": self.home / "calls", "FAULTS": faults, "GPU": "Made-up 1"} | variables
        return subprocess.Popen(
            [self.script, self.out.name, *steps],
            cwd=self.home,
            env={name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def check(self, *steps, **settings):
        """The exit status, and the verdicts after those of a good machine and build."""
        process = self.start(*steps, **settings)
        self.output = process.communicate(timeout=300)[0]
        verdicts = re.findall(r"^(\w+) +(\w+) +\d+ s$", self.output, re.MULTILINE)
        prepared = [("machine", "ok"), ("build", "ok")]
        return process.returncode, dict(pair for pair in verdicts if pair not in prepared)

    def calls(self, text=""):
        return [line for line in (self.home / "calls").read_text().splitlines() if text in line]

    def cases(self):
        return sorted(store.read_folder(self.out)[0]["case"])

    def table(self, name):
        with (self.out / name).open() as file:
            return list(csv.DictReader(file))

    def move(self):
        self.out = Path(shutil.move(self.out, self.home / "carried"))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("steps", "variables", "phrase"),
    [
        (["fast"], {}, "choose from build, digests"),
        ([], {"GPU_CHECK_SECONDS": "0"}, "whole number"),
        ([], {"PYTHON": "no-such-python"}, "Set PYTHON"),
        ([], {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}, "sees no GPU"),
    ],
)
def test_it_cannot_run(machine, steps, variables, phrase):
    assert machine.check(*steps, **variables)[0] == 2
    assert phrase in machine.output


def test_out_dir_is_needed_and_must_be_writable(machine):
    assert subprocess.run([SCRIPT], env=os.environ | {"PYTHON": sys.executable}).returncode == 2
    machine.out.touch()
    assert machine.check() == (2, {})
    assert "another OUT_DIR" in machine.output


def test_the_default_steps(machine):
    status, verdicts = machine.check(TORCH_CUDA_ARCH_LIST="7.5 12.0+PTX")
    assert list(verdicts.items()) == [
        (name, "ok") for name in ("digests", "memcheck", "goals", "training", "tests")
    ]
    assert status == 0
    assert not machine.calls("12.0+PTX")
    assert "kns=cub" in machine.calls("small_run")[0]
    assert machine.calls(f"benchmarks.targets {machine.out}")
    goals, steps = map(store.read, store.list_files(machine.out))
    assert (sorted(set(goals["case"])), goals["run_id"].nunique()) == (ALL_CASES, 1)
    assert set(steps["case"]) == set(STEP_CASES)
    kernels = sorted((row["case"], row["kernel"]) for row in machine.table("kernels.csv"))
    assert kernels == [(case, "copy") for case in sorted([*ALL_CASES, *STEP_CASES])]
    assert (machine.out / "gpu-check.log").read_text() == machine.output


def test_the_other_steps(machine):
    steps = ["sweep", "ncu", "racecheck", "synccheck", "benchmark"]
    assert machine.check(*steps) == (0, dict.fromkeys(steps, "ok"))
    assert machine.calls("prepare build-sweep")
    counters = [(row["Case"], row["Kernel Name"], row["Metric Value"]) for row in machine.table("ncu.csv")]
    assert counters == [(case, "copy<a, b>", "1,024") for case in ("first", "second", "third")]


def test_a_failed_build_stops_it(machine):
    assert machine.check(faults="raise:build") == (1, {"build": "FAILED"})
    assert len(machine.calls()) == 2


def test_a_hang_leaves_time_for_later_steps_and_is_tried_last_next_time(machine):
    outcome = machine.check("tests", "synccheck", faults="hang:test-first", GPU_CHECK_SECONDS=10)
    assert outcome == (1, {"tests": "unfinished", "synccheck": "ok"})
    log = (machine.out / "gpu-check.log").read_text()
    machine.move()
    assert machine.check("tests") == (0, {"tests": "ok"})
    assert "second\nthird\nfirst\n" in machine.output
    assert (machine.out / "gpu-check.log").read_text() == log + machine.output


def test_a_slow_op_starves_no_other(machine):
    outcome = machine.check("goals", faults="hang:gather/square-skewed", GPU_CHECK_SECONDS=25)
    assert outcome == (1, {"goals": "unfinished"})
    assert machine.cases() == sorted(set(ALL_CASES) - set(GOAL_CASES[0][3:]))
    assert machine.calls("benchmarks.targets")


def test_an_interrupted_benchmark_goes_on_elsewhere(machine):
    process = machine.start("benchmark", faults="hang:embedding/", TMPDIR=machine.home)

    def reached_the_hang():
        runs = machine.home.glob("tmp*/[0-9]*.parquet")
        return any(store.read_table(run).num_rows == len(GOAL_CASES[0] + GOAL_CASES[1]) for run in runs)

    wait_for(reached_the_hang, process)
    (child,) = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert (process.returncode, is_gone(child)) == (130, True)

    machine.move()
    assert machine.check("benchmark", GPU="Made-up 2") == (0, {"benchmark": "ok"})
    assert not machine.calls("-k gather")
    assert machine.cases() == ALL_CASES
    assert len(store.list_files(machine.out)) == 2  # one for each model


def test_results_of_other_code_do_not_count(machine):
    copy = machine.home / "copy"
    for folder in ("scripts", "suites", "tests/cuda"):
        shutil.copytree(fingerprint.ROOT / folder, copy / folder)
    (copy / "kernels").mkdir()
    machine.script = copy / "scripts/gpu-check"
    for faults in ("wrong raise:test-first", ""):  # a failure is not forgotten
        assert machine.check("digests", "benchmark", faults=faults) == (
            1,
            {"digests": "FAILED", "benchmark": "FAILED"},
        )
    (copy / "kernels/mended.cu").write_text("// mended")
    assert machine.check("digests", "benchmark") == (0, {"digests": "ok", "benchmark": "ok"})
    assert machine.cases() == sorted(ALL_CASES * 2)


def test_pytest_goes_on_in_a_new_process_after_a_device_fault(machine):
    (tests := machine.home / "test_planted.py").write_text(TESTS_WITH_FAULTS)
    assert machine.check("tests", TESTS=tests, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1) == (1, {"tests": "FAILED"})
    failed = re.findall(r"^failed: .*test_cuda_(\w+)", machine.output, re.MULTILINE)
    assert failed == ["fault", "crash", "plain_failure"]
    assert "3 passed, 3 failed" in machine.output
    assert "the reason" in machine.output
    assert len(machine.calls("pytest")) == 3


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("def test_cuda(): pass", "ok"),
        ("import pytest\ndef test_cuda(): pytest.skip()", "FAILED"),
        ("import a_missing_package", "FAILED"),
    ],
)
def test_tests_pass_only_if_some_ran_and_a_second_call_agrees(machine, text, verdict):
    (tests := machine.home / "test_planted.py").write_text(text)
    for _ in range(2):
        assert machine.check("tests", TESTS=tests, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)[1] == {"tests": verdict}
        assert ("a_missing_package" in machine.output) == ("a_missing_package" in text)


@pytest.mark.parametrize("fault", ["raise", "crash"])
def test_cases_go_on_in_a_new_process_after_a_device_fault(machine, fault):
    steps = ["memcheck", "ncu", "sweep"]
    assert machine.check(*steps, faults=f"{fault}:second") == (1, dict.fromkeys(steps, "FAILED"))
    assert machine.output.count("2 passed, 1 failed\nfailed: second") == 2
    assert "third" in (machine.out / "sweep.csv").read_text()


def test_a_race_fails_even_if_time_runs_out_and_is_remembered(machine):
    failed = (1, {"racecheck": "FAILED"})
    assert machine.check("racecheck", faults="race hang:second", GPU_CHECK_SECONDS=6) == failed
    assert machine.check("racecheck") == failed


def test_cases_whose_report_was_never_read_run_again(machine):
    process = machine.start("racecheck", faults="race hang:second")
    progress = machine.out / "progress.jsonl"
    wait_for(lambda: progress.exists() and '"second", "started"' in progress.read_text(), process)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    machine.check("racecheck")
    assert "third\nfirst\nsecond\n" in machine.output


def test_ncu_without_counters_is_no_pass(machine):
    assert machine.check("ncu", faults="no-counters") == (1, {"ncu": "FAILED"})


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ("missing", "is missing"),
        ("unsupported", "does not work on this"),
        ("silent", "does not work on this"),
    ],
)
def test_an_unusable_tool_is_neither_a_pass_nor_a_failure(machine, fault, phrase):
    if fault == "missing":
        for name in ("compute-sanitizer", "ncu"):
            (machine.home / "bin" / name).unlink()
    expected = {"memcheck": "unavailable", "ncu": "unavailable", "digests": "ok"}
    assert machine.check(*expected, faults=fault) == (2, expected)
    assert machine.output.count(phrase) == 2
