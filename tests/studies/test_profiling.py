import json
import time
from dataclasses import replace

import torch

from suites import profiling
from suites.catalog.registry import IMPLEMENTATIONS
from suites.engine import trial
from suites.engine.profiler import profile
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
