import sys

import pytest
import torch

import embedlab
from suites.engine import trial
from suites.model.cases import Case, Workload
from tests.optional import require
from tests.studies.helpers import tasks
from tests.suite.helpers import examine

LOAD = Workload("peers", 300, 12, 500, zipf=1.1, bag_size=4, ragged=True)


@pytest.fixture(autouse=True)
def registered():
    tasks()


def test_peers_race_only_when_asked():
    peers = {"torch-compile", "fbgemm", "liger"}
    for flags, expected in (([], set()), (["--peers"], peers), (["--preset", "full"], peers)):
        assert peers & {name for task in tasks(*flags) for name in task.impls} == expected


@pytest.mark.parametrize("phase", ["forward", "backward"])
@pytest.mark.parametrize(("dtype", "index_dtype"), [("float32", "int64"), ("float16", "int32")])
@pytest.mark.parametrize(
    "options", [{}, {"mode": "sum"}, {"mode": "mean"}, {"mode": "sum", "per_sample_weights": True}], ids=str
)
def test_fbgemm_is_called_correctly(options, phase, dtype, index_dtype):
    require("fbgemm_gpu")
    case = Case("embedding_bag" if options else "embedding", LOAD, phase, dtype, index_dtype, options)
    row = examine(case, "fbgemm")
    assert (row.status, row.reason) == ("ok", None)


@pytest.mark.parametrize(
    ("phase", "options", "reason"),
    [
        ("forward", {"mode": "max"}, "max bags"),
        ("forward", {"mode": "sum", "padding_idx": 0}, "padding_idx"),
        ("double_backward", {"mode": "sum"}, "double backward"),
    ],
)
def test_what_a_peer_lacks_is_unsupported(phase, options, reason):
    row = examine(Case("embedding_bag", LOAD, phase, options=options), "fbgemm")
    assert (row.status, row.reason) == ("unsupported", f"FBGEMM has no {reason}")


def test_an_absent_peer_is_skipped_with_the_fix(monkeypatch, tmp_path):
    for name in [name for name in sys.modules if name.startswith("fbgemm_gpu")]:
        monkeypatch.delitem(sys.modules, name)
    case = Case("embedding", LOAD, "forward")
    examine(case, "torch")  # which imports all else
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    for peer, reason in (
        ("fbgemm", "not installed: pip install fbgemm-gpu-cpu"),
        ("liger", "Liger needs a GPU"),
    ):
        row = examine(case, peer)
        assert (row.status, row.reason) == ("skipped", reason)


def test_every_case_is_really_compiled():
    """Dynamo runs a function eagerly once it has seen too many shapes."""
    with torch._dynamo.config.patch(recompile_limit=1):
        for rows in (20, 30):
            case = Case(
                "embedding_bag", Workload(f"r{rows}", rows, 8, 64), "backward", options={"mode": "sum"}
            )
            prepared = trial.prepare(case, "torch-compile", "cpu")
            assert "CompiledFunction" in prepared.works[0].args[0].grad_fn.name()
            assert examine(case, "torch-compile").status == "ok"


@pytest.mark.parametrize("impl", ["torch-csr", "torch-csr-reduce", "embedlab-enable-compile"])
@pytest.mark.parametrize("options", [{"mode": "mean"}, {"mode": "sum", "per_sample_weights": True}], ids=str)
def test_aggregates_rivals_are_called_correctly(impl, options):
    row = examine(Case("aggregate", LOAD, "step", options=options), impl)
    assert (row.status, row.reason) == ("ok", None)


def test_only_the_compiled_row_that_is_ours_runs_our_kernels():
    (task,) = tasks("--suite=graph_network", "--peers")
    for impl, fused in (("torch-compile", None), ("embedlab-enable-compile", 4)):
        prepared = trial.prepare(task.case, impl, "cpu")
        embedlab.coverage(reset=True)
        prepared.result()
        assert getattr(embedlab.coverage().get("aggregate"), "ours", None) == fused
        assert prepared.impl.ours == bool(fused)
