"""gpu-check's steps and exit codes. gpu_check_fakes.py stands in for every program that it starts."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from suites.cli import gpu_check
from suites.gpu_check import op_tests, session, tables, tuning
from suites.gpu_check.job import Verdict
from tests.suite.helpers import ROOT, is_gone

HANG_S = 300
DEVICES = """
import pytest

@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def device(): pass
"""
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
"""


class Machine:
    def __init__(self, home, monkeypatch, capsys):
        self.home, self.out, self.monkeypatch, self.capsys = home, home / "the results", monkeypatch, capsys
        self.gpu = SimpleNamespace(model="Made-up 1", memory_bytes=10**9)
        (home / "bin").mkdir()
        fakes = Path(__file__).with_name("gpu_check_fakes.py")
        for name in ("python", "compute-sanitizer", "ncu"):
            (home / "bin" / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -P "{fakes}" {name} "$@"')
            (home / "bin" / name).chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(home / "bin/python"))
        monkeypatch.setattr(session, "find_gpu", lambda: self.gpu)
        for name in ("goals", "training"):  # which test_gpu_check_timings.py tests
            monkeypatch.setitem(session.STEPS, name, session.Check(lambda job: Verdict.OK, 1))

    def check(self, *steps, faults="", **variables):
        """The exit status, and the verdicts after that of a good build."""
        (self.home / "calls").write_text("")
        variables |= {"PATH": self.home / "bin", "CUDA_HOME": self.home, "PYTHONPATH": ROOT}
        with self.monkeypatch.context() as patch:
            for name, value in (variables | {"CALLS": self.home / "calls", "FAULTS": faults}).items():
                patch.setenv(name, str(value))
            status = gpu_check.main([str(self.out), *steps])
        self.output = "".join(self.capsys.readouterr())
        verdicts = re.findall(r"^(\w+) +(\w+) +\d+ s$", self.output, re.MULTILINE)
        return status, dict(pair for pair in verdicts if pair != ("build", "ok"))

    def skip_hangs(self):
        """Puts the steps' clock forward by HANG_S once a hang begins. No limit then depends on real time."""
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + HANG_S * len(self.calls("hanging")))
        for module in ("job", "session"):
            self.monkeypatch.setattr(f"suites.gpu_check.{module}.time", clock)

    def calls(self, text=""):
        return [line for line in (self.home / "calls").read_text().splitlines() if text in line]

    def move(self):
        self.out = Path(shutil.move(self.out, self.home / "carried"))


@pytest.fixture
def machine(tmp_path, monkeypatch, capsys):
    return Machine(tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize(
    ("python", "phrase"), [("no-such-python", "Set PYTHON"), (sys.executable, "there is no GPU to check")]
)
def test_the_script_exits_2_without_python_or_a_gpu(tmp_path, python, phrase):
    (tmp_path / "suites.py").write_text("raise SystemExit('another project')")
    variables = os.environ | {"PYTHON": python, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ""}
    command = [ROOT / "scripts/gpu-check", "out"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, phrase in done.stderr, (tmp_path / "out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("argv", "seconds", "phrase"),
    [
        (["out", "fast"], "", "choose from build, digests"),
        (["sweep"], "", "OUT_DIR comes first"),
        (["out"], "0", "GPU_CHECK_SECONDS: expected a whole number"),
    ],
)
def test_bad_usage_exits_2(monkeypatch, capsys, argv, seconds, phrase):
    monkeypatch.setenv("GPU_CHECK_SECONDS", seconds)
    with pytest.raises(SystemExit, match="2"):
        gpu_check.main(argv)
    assert phrase in capsys.readouterr().err


def test_a_missing_nvcc_exits_2_and_only_this_gpu_is_built_for(tmp_path, monkeypatch, capsys):
    def library():
        raise tuning.embedlab.BuildError(f"no nvcc for {os.environ.get('TORCH_CUDA_ARCH_LIST', 'this GPU')}")

    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5 12.0+PTX")
    monkeypatch.setattr(session.cuda, "count", lambda: (1, ""))
    monkeypatch.setattr(tuning, "library", library)
    assert gpu_check.main([str(tmp_path)]) == 2
    assert capsys.readouterr().err == "error: no nvcc for this GPU\n"


def test_out_dir_must_be_writable(machine):
    machine.out.touch()
    assert machine.check() == (2, {})
    assert "OUT_DIR: cannot write" in machine.output


def test_the_default_steps(machine):
    status, verdicts = machine.check()
    steps = ("digests", "memcheck", "goals", "training", "tests", "ops")
    assert (status, list(verdicts.items())) == (0, [(name, "ok") for name in steps])
    assert "kns=cub" in machine.calls("worker sanitized")[0]
    assert (machine.out / "gpu-check.log").read_text() == machine.output


def test_outside_a_checkout_the_op_tests_are_no_default_and_say_why(machine, monkeypatch):
    (machine.home / "tests/ops").mkdir(parents=True)  # another project's, in site-packages
    monkeypatch.setattr(op_tests, "ROOT", machine.home)
    assert "ops" not in session.default_steps()
    assert machine.check("ops") == (2, {"ops": "unavailable"})
    assert "only in a checkout" in machine.output


def test_an_installed_package_named_tests_does_not_hide_the_checkouts(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/__init__.py").touch()
    program = f"import sys; sys.path[:0] = {[str(ROOT), str(tmp_path)]}; import tests.cuda.standin"
    subprocess.run([sys.executable, "-P", "-c", program], check=True)


def test_the_other_steps(machine):
    steps = ["sweep", "ncu", "racecheck", "synccheck"]
    assert machine.check(*steps) == (0, dict.fromkeys(steps, "ok"))
    assert machine.calls("worker build 4 12")
    rows = tables.read(machine.out / "ncu.csv")
    counters = [(row["Case"], row["Kernel Name"], row["Metric Value"]) for row in rows]
    assert counters == [(case, "copy<a, b>", "1,024") for case in ("first", "second", "third")]


def test_a_failed_build_stops_it(machine):
    assert machine.check(faults="raise:build") == (1, {"build": "FAILED"})
    assert len(machine.calls()) == 1


def test_a_hang_leaves_time_for_later_steps_and_is_tried_last_next_time(machine, monkeypatch):
    monkeypatch.setitem(
        session.STEPS, "goals", session.Check(lambda job: Verdict.OK if job.left() else None, 3)
    )
    machine.skip_hangs()
    outcome = machine.check("tests", "goals", faults="hang:first", GPU_CHECK_SECONDS=HANG_S + 100)
    assert outcome == (1, {"tests": "unfinished", "goals": "ok"})
    log = (machine.out / "gpu-check.log").read_text()
    machine.move()
    assert machine.check("tests") == (0, {"tests": "ok"})
    assert "second\nthird\nfirst\n" in machine.output
    assert (machine.out / "gpu-check.log").read_text() == log + machine.output


def test_a_failure_stands_until_the_code_or_the_gpu_changes(machine, monkeypatch):
    for faults in ("wrong:first", ""):
        assert machine.check("digests", faults=faults) == (1, {"digests": "FAILED"})
        assert len(machine.calls("digests")) == 1  # a wrong result needs no new process
    machine.gpu.model = "Made-up 2"
    assert machine.check("digests") == (0, {"digests": "ok"})
    machine.gpu.model = "Made-up 1"
    monkeypatch.setattr(session.provenance, "fingerprint", lambda *parts: "mended")
    assert machine.check("digests") == (0, {"digests": "ok"})


def test_pytest_goes_on_in_a_new_process_after_a_device_fault(machine):
    (tests := machine.home / "test_planted.py").write_text(DEVICES + TESTS_WITH_FAULTS)
    assert machine.check("ops", TESTS=tests, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1) == (1, {"ops": "FAILED"})
    failed = re.findall(r"^failed: .*test_cuda_(\w+)", machine.output, re.MULTILINE)
    assert failed == ["fault", "crash", "plain_failure"]
    assert "3 passed, 3 failed" in machine.output
    assert "the reason" in machine.output
    assert len(machine.calls("pytest")) == 3


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("def test_cuda(): pass", "ok"),
        ("def test_cuda(): pytest.skip()", "FAILED"),
        ("import a_missing_package", "FAILED"),
    ],
)
def test_tests_pass_only_if_some_ran_and_a_second_call_agrees(machine, text, verdict):
    (tests := machine.home / "test_planted.py").write_text(DEVICES + text)
    for _ in range(2):
        assert machine.check("ops", TESTS=tests, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)[1] == {"ops": verdict}
        assert ("a_missing_package" in machine.output) == ("a_missing_package" in text)


@pytest.mark.parametrize("fault", ["raise", "crash"])
def test_cases_go_on_in_a_new_process_after_a_device_fault(machine, fault):
    steps = ["memcheck", "ncu", "sweep"]
    assert machine.check(*steps, faults=f"{fault}:second") == (1, dict.fromkeys(steps, "FAILED"))
    assert machine.output.count("2 passed, 1 failed\nfailed: second") == 3


def test_a_race_fails_even_if_time_runs_out_and_is_remembered(machine):
    failed = (1, {"racecheck": "FAILED"})
    machine.skip_hangs()
    assert machine.check("racecheck", faults="race hang:second", GPU_CHECK_SECONDS=HANG_S) == failed
    assert machine.check("racecheck") == failed


def test_an_interrupt_ends_the_tool_and_cases_whose_report_was_never_read_run_again(machine, monkeypatch):
    children = []

    def say(text):
        if text.endswith("second") and not children:
            children.extend(child for child in psutil.Process().children() if child not in before)
            signal.default_int_handler(signal.SIGINT, None)

    before = psutil.Process().children()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gpu_check.terminal, "say", say)
        machine.check("racecheck", faults="race hang:second")
    assert children and all(map(is_gone, children))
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
