"""The training_step study: its check can fail, its finding follows the rows, and it reads many tables."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import embedlab
import suites
from suites import store
from suites.catalog import registry
from suites.catalog.studies import training_setups, training_step
from suites.inputs import seeded
from suites.model.errors import UsageError
from suites.results import findings
from tests.optional import require
from tests.studies.helpers import tasks
from tests.suite.helpers import examine, plan


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_every_set_up_reaches_the_reference(dtype):
    listed = tasks("--suite=training_step", f"--dtype={dtype}")
    assert [(t.case.workload.calls, len(t.case.workload.tables)) for t in listed] == [(1, 0), (1, 26), (3, 0)]
    for task in listed:
        for impl in task.impls:
            row = examine(task.case, impl)
            assert (row.status, row.reason, row.deterministic_repeat) == ("ok", None, True), impl


CUSTOM = "--suite=training_step", "--rows=500", "--dim=12", "--lookups=2048"


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_adam_and_row_wise_adagrad_are_raced_by_the_set_ups_that_compute_them(dtype):
    listed = {task.case.options["optimizer"]: task for task in tasks(*CUSTOM, f"--dtype={dtype}")}
    assert listed["adam"].impls == ("torch", "embedlab", "embedlab-sparse")
    assert listed["rowwise_adagrad"].impls == ("embedlab", "embedlab-sparse")
    for task in (listed["adam"], listed["rowwise_adagrad"]):
        for impl in task.impls:
            row = examine(task.case, impl)
            assert (row.status, row.reason, row.deterministic_repeat) == ("ok", None, True), impl


@pytest.mark.parametrize(("asked", "given"), [("adam", "sgd"), ("rowwise_adagrad", "adagrad")])
def test_another_optimizers_step_is_wrong(monkeypatch, asked, given):
    make = training_setups._optimizer
    monkeypatch.setattr(training_setups, "_optimizer", lambda _, *rest: make(given, *rest))
    (task,) = (task for task in tasks(*CUSTOM) if task.case.options["optimizer"] == asked)
    assert examine(task.case, "embedlab-sparse").status == "wrong"


def test_the_default_preset_races_every_optimizer():
    optimizers = {task.case.options["optimizer"] for task in plan("--suite=training_step")}
    assert optimizers == {"sgd", "adagrad", "adam", "rowwise_adagrad"}


def test_fbgemms_fused_step_reaches_it_too():
    require("fbgemm_gpu")
    listed = tasks("--suite=training_step", "--impl=fbgemm")
    assert [examine(task.case, "fbgemm").status for task in listed] == ["ok", "ok"]
    found = {
        t.case.options["optimizer"]: examine(t.case, "fbgemm").status for t in tasks(*CUSTOM, "--impl=fbgemm")
    }
    assert found == {"sgd": "ok", "adagrad": "ok", "rowwise_adagrad": "ok"}


@pytest.mark.parametrize("fault", ["no update", "twice the gradient", "another row"])
def test_a_faulty_step_is_wrong(monkeypatch, fault):
    def build(case, start):
        learner = training_setups._stock(case, [t * 1 for t in start], sparse=False)

        def update():
            if fault != "no update":
                learner.update()
            if fault == "twice the gradient":
                learner.tables[0].mul_(2).sub_(start[0])
            if fault == "another row":
                learner.tables[0][(learner.tables[0] == start[0]).all(1).nonzero()[0]] += 1e-3

        return replace(learner, update=update)

    task = tasks("--suite=training_step")[0]
    entries = registry.IMPLEMENTATIONS["training_step"]
    planted = replace(entries["torch"], function=lambda inputs: training_step.train(inputs, build))
    monkeypatch.setitem(entries, "torch", planted)
    assert examine(task.case, "torch").status == "wrong"


def test_our_sparse_step_makes_nothing_table_sized():
    for task in tasks("--suite=training_step", "--rows=200000", "--dim=16", "--lookups=2048"):
        assert examine(task.case, "embedlab-sparse").peak_bytes < 200_000 * 16 * 4 / 20


def rows_of(**steps):
    roles = {"dense": ("ours", False), "sparse": ("ours", True), "fused": ("peer", False)}
    rows = (
        {
            "case": name,
            "workload": name,
            "impl": impl,
            "origin": roles[impl][0],
            "sparse_gradient": roles[impl][1],
            "fused_update": impl == "fused",
        }
        | {
            "time_median_s": time,
            "time_low_s": 0.99 * time,
            "time_high_s": 1.01 * time,
            "share_touched": share,
        }
        for name, (share, times) in steps.items()
        for impl, time in zip(roles, times, strict=False)
    )
    return (
        store.to_table(rows)
        .to_pandas()
        .assign(suite="training_step", status="ok", dtype="float32", optimizer="sgd", calls=1)
    )


def test_the_finding_says_where_each_pays():
    rows = rows_of(few=(0.01, (9, 1, 2)), many=(0.9, (1, 3)), tie=(0.2, (5, 1, 1.01)))
    found = findings.finding("training_step", rows)
    assert found.answer == (
        "Sparse gradients were the fastest in 1 of 3 steps, with 1% of the rows touched. "
        "Dense gradients were the fastest in 1 of 3 steps, with 90% of the rows touched. "
        "A fused optimizer was never clearly the fastest, in 2 steps. "
        "There was no clear winner in 1 step."
    )
    # A peer is a fused optimizer only if it says so.
    assert "fused" not in findings.finding("training_step", rows.assign(fused_update=False)).answer
    assert found.figures[0] == ("few, SGD", "sparse takes 1 s; fused 2×, dense 9× as long")
    assert findings.finding("training_step", rows[rows.impl == "dense"]).answer.startswith("No finding")


def test_table_all_takes_the_same_samples_of_every_table(tmp_path):
    lengths = torch.tensor([[1, 0, 2, 1], [0, 0, 0, 0], [3, 1, 1, 2]])
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.view(-1).cumsum(0)])
    torch.save((torch.arange(11), offsets, lengths), path := tmp_path / "tables.pt")
    listed = tasks(f"--trace={path}", "--table=all", "--lookups=5")
    assert {task.case.suite for task in listed} == {"training_step"}
    steps = [
        [(b.indices.tolist(), b.offsets.tolist()) for b in call]
        for (call,) in seeded.steps(listed[0].case.workload)
    ]
    assert steps == [[([0], [0, 1]), ([4, 5, 6, 7], [0, 3])], [([1, 2, 3], [0, 2]), ([8, 9, 10], [0, 1])]]
    with pytest.raises(UsageError, match="--table all is for training_step"):
        tasks(f"--trace={path}", "--table=all", "--suite=gather")


def test_table_all_on_a_recording_of_several_widths(tmp_path):
    with suites.record(path := tmp_path / "model.npz"):
        for rows, dim in ((50, 8), (9, 4), (70, 8)):
            embedlab.EmbeddingBag(rows, dim)(torch.from_numpy(np.arange(60).reshape(20, 3) % rows))
    for task in tasks(f"--trace={path}", "--table=all"):
        assert [examine(task.case, impl).status for impl in task.impls] == ["ok"] * len(task.impls) != []
