from dataclasses import replace

import pytest
import torch

from suites.catalog.registry import SUITES
from suites.catalog.studies import drift, label_smoothing
from suites.engine import examine as facts
from suites.engine import trial
from suites.engine.check import check
from tests.studies.helpers import tasks
from tests.suite.helpers import examine

STUDIES = ["gradient_penalty", "label_smoothing", "index_width", "max_norm", "graph_network", "training_step"]
SLICE_OPS = ["index_select", "index_add", "scatter_add", "aggregate"]


@pytest.mark.parametrize("study", STUDIES + SLICE_OPS)
@pytest.mark.parametrize(
    "shape", [[], ["--rows=1", "--dim=1", "--lookups=1"], ["--rows=3", "--dim=70", "--lookups=900"]], ids=str
)
def test_every_implementation_matches_the_reference(study, shape):
    for task in tasks("--suite", study, *shape):
        expected = facts.expect(trial.make_batches(task.case, "cpu", 1)[0])
        for impl in task.impls if task.case.options.get("op") != "copy" else ():
            prepared = trial.prepare(task.case, impl, "cpu")
            fault = check(
                prepared.result(), expected, getattr(torch, task.case.dtype), prepared.impl.strict
            ).fault
            assert fault is None, f"{task.case.id} {impl}"


def test_the_penalty_reference_notices_a_lost_double_backward(monkeypatch):
    real = torch.autograd.grad

    def without_graph(*args, create_graph=False, **kwargs):
        return real(*args, retain_graph=True, **kwargs)

    monkeypatch.setattr(torch.autograd, "grad", without_graph)
    assert {examine(task.case, "torch").status for task in tasks("--suite=gradient_penalty")} == {"wrong"}


def test_the_loss_is_label_smoothed_cross_entropy():
    (task,) = tasks("--suite=label_smoothing", "-k", "op=loss")
    logits, targets, padding = trial.make_batches(task.case, "cpu")[0].args
    assert padding.any()
    labels = targets[:, 0].masked_fill(padding, -100)
    expected = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1, reduction="sum")
    torch.testing.assert_close(label_smoothing._loss(torch.gather, logits, targets, padding), expected)


def test_the_published_size_runs_in_full():
    (task,) = tasks("--preset=full", "--suite=label_smoothing", "-k", "op=loss")
    assert (task.case.workload.lookups, task.case.workload.rows) == (9_000, 30_000)


def test_the_sweep_touches_the_share_that_it_states():
    for task in tasks("--suite=label_smoothing", "-k", "share_touched"):
        (gradient,) = trial.prepare(task.case, "torch-sparse", "cpu").result()
        assert gradient.is_coalesced()
        assert gradient.values().numel() / gradient.numel() == task.case.options["share_touched"]


def test_int32_halves_the_index_bytes():
    for task in tasks("--suite=index_width", "-k", "int64"):
        wide, narrow = (
            trial.make_batches(replace(task.case, index_dtype=width), "cpu", 1)[0].columns["index_bytes"]
            for width in ("int64", "int32")
        )
        assert wide == 2 * narrow >= 8 * task.case.workload.lookups


def test_a_copy_to_no_gpu_is_skipped():
    assert {examine(task.case, "torch").status for task in tasks("-k", "op=copy")} == {"skipped"}


def test_only_writing_in_place_breaks_backward_and_replicas():
    (task,) = tasks("--suite=max_norm", "-k", "step")
    rows = {impl: SUITES["max_norm"].metrics(trial.prepare(task.case, impl, "cpu")) for impl in task.impls}
    safe = {"survives_backward": True, "ddp_drift": 0}
    assert rows["torch-clone"] == rows["embedlab-out-of-place"] == safe
    for impl in ("torch", "embedlab"):
        assert rows[impl]["survives_backward"] is False
        assert rows[impl]["ddp_drift"] > 0.1


def test_ranks_that_cannot_start_leave_a_reason(monkeypatch):
    (task,) = tasks("--suite=max_norm", "-k", "step")
    drift.measure.cache_clear()
    monkeypatch.setattr("sys.executable", "false")
    assert SUITES["max_norm"].metrics(trial.prepare(task.case, "torch", "cpu")) == {
        "survives_backward": False,
        "reason": "the DDP ranks did not run: exit code 1",
    }
