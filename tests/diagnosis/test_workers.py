"""A crash, a hang or a kill costs one row, and each row is kept and shown as it arrives."""

import inspect
import os
import subprocess
import sys

import psutil
import pytest
import torch
from torch import nn

import suites
from suites.diagnosis import remedies, session, turns
from suites.diagnosis.remedies import Remedy
from suites.diagnosis.subject import ModelFile
from suites.diagnosis.workers import Workers
from suites.results import diagnoses
from tests.diagnosis.conftest import WORTH_TRYING

SEGFAULT = Remedy(
    "segfault", ("import ctypes, resource", "resource.setrlimit(4, (0, 0))", "ctypes.string_at(0)")
)
HANG = Remedy("hang", ("import time", "time.sleep(1e6)"))
KILLED = Remedy("killed", ("import os", "os.kill(os.getpid(), 9)"))
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
HARMLESS = Remedy("harmless", ("pass",))


def build():
    model = nn.Embedding(9, 2)
    return model, torch.optim.SGD(model.parameters(), 0.1)


def step(model, optimizer):
    model(torch.tensor([1, 5])).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


SOURCE = f"import torch\nfrom torch import nn\n{inspect.getsource(build)}\n{inspect.getsource(step)}"


def test_a_segfault_a_hang_and_a_kill_each_cost_one_row(plant, untimed, tmp_path):
    def say(line):
        stored = diagnoses.list_diagnoses(tmp_path)
        heard.append((line.strip(), len(diagnoses.read(*stored).outcomes) if stored else 0))

    (path := tmp_path / "model.py").write_text(SOURCE)
    heard, children = [], psutil.Process().children(recursive=True)
    plant(SEGFAULT, HARMLESS, HANG, KILLED)
    report = session.run(ModelFile(path), Workers.of_python(None, None, 8), None, tmp_path, say, 6)
    assert list(report.rows.status) == ["ok", "crashed", "ok", "timeout", "crashed"]
    reasons = report.rows.reason
    assert "SIGSEGV" in reasons[1] and "no optimizer step in 8 s" in reasons[3] and "SIGKILL" in reasons[4]
    assert heard.index(("harmless: 2.00× (2.00 to 2.00)", 3)) + 1 == heard.index(("Trying hang", 3))
    assert report.advised.remedy == "harmless" and "stopped" not in str(report)
    assert set(psutil.Process().children(recursive=True)) <= set(children)


def test_an_interrupt_keeps_the_finished_rows(plant, untimed, tmp_path):
    def say(line):
        if line == "Trying hang":
            raise KeyboardInterrupt

    plant(HARMLESS, HANG)
    with pytest.raises(KeyboardInterrupt, match=str(tmp_path)):
        suites.diagnose(build, step, out=tmp_path, say=say)
    kept = diagnoses.read(*diagnoses.list_diagnoses(tmp_path))
    assert list(kept.rows.remedy) == ["as written", "harmless"] and "stopped before its end" in kept.notes[-1]


NOTEBOOK = """
import os, time, embedlab, suites
from suites.diagnosis import session, turns
from suites.diagnosis.remedies import Remedy
turns.SURVEY = turns.CONFIRMATION = turns.Effort(2, 2, 0)
seen = []

def slow_step(model, optimizer):
    seen.append(1)
    time.sleep(0.002 if hasattr(model, "quick") else 0.2)
    step(model, optimizer)

def diagnose(*lines):
    session._Session._worth_trying = lambda _: [Remedy(line, (line,)) for line in lines]
    return suites.diagnose(build, slow_step, out=None, steps=6)

_, quick, dead = diagnose("model.quick = True", "__import__('os')._exit(3)").outcomes
assert not seen and quick.speedup > 2 and abs(quick.speedup * quick.time_s / quick.baseline_s - 1) < 1e-9
assert dead.status == "crashed" and "code 3" in dead.reason

torch.compile(build()[0], backend="aot_eager")(torch.tensor([1])).sum().backward()
report = diagnose("model.quick = True")
assert report.outcomes[1].speedup > 2 and bool(seen) == ("in the calling process" in " ".join(report.notes))
"""


def test_functions_run_in_forks_and_still_run_once_the_caller_has_compiled():
    subprocess.run([sys.executable, "-c", SOURCE + NOTEBOOK], check=True, env=os.environ | NO_GPU)


def test_the_interval_is_over_the_processes():
    before, after = [2.0, 2.2, 1.9, 2.1], [1.0, 1.2, 0.8, 1.0]
    sides = [lambda pair, seconds=seconds: turns.Turn(seconds[pair], False, 7) for seconds in (before, after)]
    timed = turns.paired(diagnoses.Outcome("any", "ok"), *sides, turns.Effort(2, 4, 60))
    logs = torch.tensor(before).log() - torch.tensor(after).log()
    margin = 3.182 * logs.std() / 2  # Student's t for 3 degrees of freedom
    expected = [float((logs.mean() + offset).exp()) for offset in (-margin, 0, margin)]
    assert [timed.speedup_low, timed.speedup, timed.speedup_high] == pytest.approx(expected, rel=1e-3)


def test_compiling_under_enable_is_tried_and_the_compiler_alone_gets_its_credit(monkeypatch, untimed):
    def build():
        model = nn.Sequential(nn.Embedding(9, 2), nn.Dropout(0.5))
        return model, torch.optim.SGD(model.parameters(), 0.1)

    monkeypatch.setattr(session._Session, "_worth_trying", lambda self: WORTH_TRYING(self)[-1:])
    report = suites.diagnose(build, step, out=None, steps=6)
    assert list(report.rows.remedy[1:]) == [remedies.COMPILE.name, remedies.COMPILE_ENABLED.name]
    assert set(report.rows.status) == {"ok"} and report.advised.remedy == "torch.compile"
