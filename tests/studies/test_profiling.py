import json
import time
from dataclasses import replace

import pandas as pd
import pytest
import torch

from suites import profiling
from suites.catalog.registry import IMPLEMENTATIONS
from suites.cli import details
from suites.engine import timeline, trial
from suites.engine.profiler import profile
from suites.results import words
from tests.studies.helpers import tasks


def case(phase):
    return tasks("--suite=embedding", "-k", f"small/{phase}/float32/int64")[0].case


def test_a_planted_op_shows_as_what_it_is(tmp_path):
    def planted(indices, weight):
        scratch = torch.empty(3_000_000, dtype=torch.uint8)
        for _ in range(3):
            with torch.profiler.record_function("nap"):
                time.sleep(0.002)
        del scratch
        return torch.empty(1_000, dtype=torch.uint8)

    batches = trial.make_batches(case("forward"), "cpu")
    impl = replace(IMPLEMENTATIONS["embedding"]["torch"], name="../a b/" * 50, function=planted)
    folder = profile(trial.Trial(impl, batches, torch.device("cpu")), tmp_path)
    assert folder.parent == tmp_path
    kernels, memory, trace = profiling.read(folder)
    nap = kernels.set_index("name").loc["nap"]
    assert nap["launches"] == 3
    assert nap["self_time_s"] >= 0.005
    assert memory["bytes"].tolist() == [0, 3_000_000, 0, 1_000]
    assert memory["time_s"].is_monotonic_increasing
    assert memory["time_s"].iloc[-1] >= 0.005
    assert sum(event.get("name") == "nap" for event in json.loads(trace.read_text())["traceEvents"]) == 3


def test_our_stages_show_by_name(tmp_path):
    kernels = profiling.read(profile(trial.prepare(case("backward"), "embedlab", "cpu"), tmp_path)).kernels
    assert {"embedlab::sort", "embedlab::reduce"} <= set(kernels[kernels["kind"] == "stage"]["name"])


def test_time_outside_the_ops_is_not_blamed_on_them(tmp_path):
    def sleepy(indices, weight):
        time.sleep(0.03)
        return weight[:1].clone()

    impl = replace(IMPLEMENTATIONS["embedding"]["torch"], function=sleepy)
    batches = trial.make_batches(case("forward"), "cpu")
    folder = profile(trial.Trial(impl, batches, torch.device("cpu")), tmp_path)
    found = profiling.read(folder)
    outside_s, call_s = found.outside
    assert outside_s > 0.025 and found.kernels["self_time_s"].sum() == pytest.approx(call_s, rel=1e-3)
    row = {"impl": "mine", "case": "c", "origin": "plugin", "time_median_s": 1, "profile_path": folder.name}
    line, _ = details.profiles(pd.DataFrame([row]), tmp_path)
    assert f"outside torch's ops {words.seconds(outside_s)} ({outside_s / call_s:.0%})" in line


def event(category, name, start, duration, thread=1, **args):
    return {"cat": category, "name": name, "ts": start, "dur": duration, "tid": thread, "args": args}


def test_a_calls_parts_across_threads_and_clocks():
    events = [
        event("user_annotation", timeline.MARK, 100, 100),
        event("cpu_op", "reset", 90, 5),
        event("cuda_runtime", "cudaLaunchKernel", 91, 1, correlation=1),
        event("kernel", "of the reset", 101, 3, correlation=1),
        event("cpu_op", "sum", 110, 30),
        event("cpu_op", "sum", 112, 20),
        event("cuda_runtime", "cudaLaunchKernel", 115, 5, correlation=2),
        event("kernel", "add", 99, 7, correlation=2),
        event("cpu_op", "backward", 130, 30, thread=2),
        event("cuda_driver", "cuLaunchKernelEx", 131, 2, thread=2, correlation=3),
    ]
    (call,) = timeline.calls(events)
    rows = call.kernels(marking_s=4e-6).itertuples(index=False)
    assert {name: (runs, round(1e6 * own), round(1e6 * total)) for name, _, runs, own, total in rows} == {
        "outside torch's ops": (1, 46, 96),
        "sum": (1, 25, 30),
        "cudaLaunchKernel": (1, 5, 5),
        "backward": (1, 28, 30),
        "cuLaunchKernelEx": (1, 2, 2),
        "add": (1, 7, 7),
        "kernels that the profiler lost": (1, 0, 0),
    }
