"""A backward's scratch memory is exact, so unlike a speed its target can be a test."""

import pytest
import torch

from benchmarks.targets import allowed_scratch
from suites import registry
from suites.cases import Case, Workload
from suites.measure import bits, facts
from suites.trial import prepare

LOADS = [
    Workload("skewed", 5_000, 16, 60_000, zipf=1.05),
    Workload("narrow", 100_000, 16, 262_144, zipf=1.05),
    Workload("hot", 3_000, 40, 30_000, hot_share=1.0),
    Workload("two-rows", 2, 96, 20_000),
    Workload("sparse", 400_000, 8, 3_000),
]
OPS = [
    ("embedding", {}),
    ("embedding_bag", {"mode": "mean"}),
    ("embedding_bag", {"mode": "max"}),
    ("embedding_bag", {"mode": "sum", "per_sample_weights": True}),
    ("gather", {"layout": "rows"}),
    ("gather", {"layout": "dim0"}),
]


@pytest.fixture(autouse=True, params=[2, 16])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("load", LOADS, ids=lambda load: load.name)
@pytest.mark.parametrize(("suite", "options"), OPS)
def test_a_backward_stays_within_its_allowance(suite, options, load, dtype):
    registry.load()
    case = Case(suite, load, "backward", dtype, options=options)
    trial = prepare(case, "embedlab", "cpu")
    row = {
        "mode": "",
        "layout": "",
        "threads": torch.get_num_threads(),
        **case.columns(),
        **trial.inputs.columns,
    }
    scratch = facts.peak_bytes(trial) - bits.output_bytes(trial.result())
    assert 0 < scratch <= allowed_scratch(row)
