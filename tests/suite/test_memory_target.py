"""A backward's scratch memory is exact, so unlike a speed its target can be a test."""

import pytest
import torch

from benchmarks.targets import allowed_scratch
from suites.catalog import registry
from suites.engine import bits
from suites.engine import examine as facts
from suites.engine.trial import prepare
from suites.inputs.workloads import SQUARE
from suites.model.cases import Case, Workload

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
def threads(request, set_threads):
    set_threads(request.param)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("load", LOADS, ids=lambda load: load.name)
@pytest.mark.parametrize(("suite", "options"), OPS)
def test_a_backward_stays_within_its_allowance(suite, options, load, dtype):
    registry.load()
    case = Case(suite, load, "backward", dtype, options=options)
    trial = prepare(case, "embedlab", "cpu")
    row = {"mode": "", "layout": "", "threads": torch.get_num_threads(), **trial.inputs.columns}
    row |= registry.row(case, "embedlab")
    scratch = facts.peak_bytes(trial) - bits.output_bytes(trial.result())
    assert 0 < scratch <= allowed_scratch(row)


def test_an_elementwise_gather_is_allowed_bytes_for_each_element_once():
    registry.load()
    row = registry.row(Case("gather", SQUARE, "backward", options={"layout": "dim0"}), "embedlab")
    assert row["lookups"] == 4096 * 1024
    assert allowed_scratch({"mode": "", "threads": 2, **row}) == pytest.approx(101e6, rel=0.01)
