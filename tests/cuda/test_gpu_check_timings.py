"""gpu-check's timed steps, on the real catalog and runner. The workers' measurements are made up."""

import sys
import time
from threading import Event
from types import SimpleNamespace

import pytest

from suites import results
from suites.engine.process import Stopped
from suites.gpu_check import goals, tables, timings
from suites.gpu_check.job import Job, Verdict
from suites.model.measurement import Measurement
from suites.runner import session
from tests.cuda.standin import Machine
from tests.suite.helpers import start

# So that each goal's figure tells which two implementations it divides.
SECONDS = {"embedlab": 1, "embedlab-sparse": 1, "embedlab-enable": 2, "torch-deterministic": 10}
SECONDS |= {"torch": 3, "torch-index-add": 3, "embedlab-index-add": 3, "torch-sparse": 7, "fbgemm": 5}


class Gpu:
    """Both the device and its workers. `statuses` is by implementation."""

    def __init__(self, out):
        self.out, self.device, self.name, self.type, self.uuid = out, self, "cuda:0", "cuda", None
        self.model, self.memory_bytes = "Made-up 1", 80 * 10**9
        self.capacity, self.charged = lambda: self.memory_bytes, lambda footprint, on_host: 0
        self.open = self.close = lambda: None

    def step(self, step, hang_at=None, **statuses):
        self.stop, self.measured, self.hang_at, self.statuses, lines = Event(), [], hang_at, statuses, []
        deadline = time.monotonic() + (3 if hang_at is not None else 300)
        verdict = step(Job(step.__name__, self, "code", self.out, deadline, lines.append))
        self.output = "\n".join(lines)
        return verdict

    def measure(self, task):
        if len(self.measured) == self.hang_at:
            assert self.stop.wait(60)
            raise Stopped
        self.measured.append(task.case.id)
        return {name: self._measurement(name) for name in task.impls}

    def _measurement(self, name):
        if name in self.statuses:
            return Measurement(self.statuses[name], "the reason")
        columns = {"time_median_s": SECONDS.get(name, 9), "hottest_share": 0.5, "copy_bytes_per_s": 1e9}
        return Measurement("ok", floor_bytes=10**9, suite_columns=columns)

    def figures(self):
        """The table of goals that the step printed."""
        cells = [line.strip("| ").split(" | ") for line in self.output.splitlines() if line.startswith("| ")]
        named = [target.name for target in goals.TARGETS]
        return {name: float(cell.split()[0].strip("*")) for name, _, cell in cells if name in named}


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    gpu = Gpu(tmp_path)
    monkeypatch.setattr(session.devices, "resolve", lambda text: [gpu])
    monkeypatch.setattr(session, "DeviceWorkers", lambda *_: gpu)
    monkeypatch.setattr(session, "embedlab", SimpleNamespace(load=lambda device: None))
    return gpu


@pytest.mark.parametrize("memory_bytes", [16 * 10**9, 80 * 10**9])
def test_the_goals_time_their_cases_in_order_and_no_others(gpu, memory_bytes):
    gpu.memory_bytes = memory_bytes
    assert gpu.step(timings.goals) is Verdict.OK
    assert gpu.measured == goals.op_cases(memory_bytes)


def test_the_first_seven_cases_and_the_training_steps_reach_every_goal(gpu, monkeypatch):
    monkeypatch.setattr(timings, "op_cases", lambda size: goals.op_cases(size)[:7])
    gpu.step(timings.goals)
    figures = gpu.figures()
    gpu.step(timings.training)
    assert gpu.measured == goals.STEP_CASES and len(gpu.measured) == 4
    figures |= gpu.figures()
    assert list(figures) == [target.name for target in goals.TARGETS]
    assert list(figures.values()) == [10, 3, 10, 3, 10, 3, 5, 0.5, 3, 3, 3, 1, 5, 7]


def test_without_fbgemm_a_step_is_judged_against_stocks_sparse_one(gpu):
    assert gpu.step(timings.training, fbgemm="skipped") is Verdict.OK
    figures = gpu.figures()
    assert figures["a training step, over stock's sparse one"] == 7 and "FBGEMM" not in str(figures)
    assert "skipped: fbgemm" in gpu.output and gpu.output.count("the reason") == 1


def test_a_step_that_ran_out_of_time_goes_on_beside_the_others_runs(gpu):
    listed = goals.op_cases(gpu.memory_bytes)
    assert gpu.step(timings.goals, hang_at=1) is Verdict.UNFINISHED
    assert gpu.measured == listed[:1] and gpu.figures()
    assert gpu.step(timings.training) is Verdict.OK
    gpu.out = gpu.out.rename(gpu.out.with_name(f"{gpu.out.name}-carried"))
    for left in (listed[1:], []):
        assert (gpu.step(timings.goals), gpu.measured) == (Verdict.OK, left)
    assert [len(set(results.read(path)["case"])) for path in results.list_files(gpu.out)] == [len(listed), 4]


def test_a_failure_stands_on_its_own_hardware_and_other_hardware_starts_over(gpu):
    wrong = {"embedlab-sparse": "wrong"}
    assert gpu.step(timings.training, **wrong) is Verdict.FAILED
    gpu.model = "Made-up 2"
    assert gpu.step(timings.training, hang_at=0) is Verdict.UNFINISHED
    assert (gpu.step(timings.training), gpu.measured) == (Verdict.OK, goals.STEP_CASES)
    gpu.model = "Made-up 1"
    assert (gpu.step(timings.training), gpu.measured) == (Verdict.FAILED, [])
    assert "wrong: embedlab-sparse" in gpu.output


def test_a_step_in_which_nothing_of_ours_ran_is_no_pass(gpu):
    assert gpu.step(timings.training, **{"embedlab-sparse": "out_of_memory"}) is Verdict.FAILED


def test_the_command_times_and_profiles_a_goal_on_the_stand_in(tmp_path):
    case = "scatter_add/routing-scores/layout=top-k/forward/float32/int64"
    program = (
        "from suites.cli import gpu_check; from suites.gpu_check import timings;"
        f"timings.op_cases = lambda size: [{case!r}];"
        "raise SystemExit(max(gpu_check.main(['out', 'goals']) for _ in range(2)))"
    )
    process = start(
        [sys.executable, "-c", program], tmp_path, env=Machine().environment(tmp_path / "machine")
    )
    output = "".join(process.communicate(timeout=900))
    assert process.returncode == 0, output
    assert output.count("| sums under `enable()`") == 2
    kernels = [(row["case"], row["impl"], row["kernel"]) for row in tables.read(tmp_path / "out/kernels.csv")]
    assert {impl for _, impl, _ in kernels} == {"torch", "torch-deterministic", "embedlab", "embedlab-enable"}
    assert len(set(kernels)) == len(kernels)  # the second call added none
