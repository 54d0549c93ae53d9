"""Code that a user wrote against release c985020 keeps working. Never adapt it to a later one."""

import argparse
import importlib
import subprocess
import sys

import pytest
import torch

import embedlab
import suites
from suites import profiling, store, traces
from tests.suite.helpers import ROOT

PLUGIN = """
import torch
import suites
from suites import seeded, workloads
from suites.cases import Case, Trace, Workload
from suites.ops import reference
from suites.problem import Call, Expected, Inputs
from suites.registry import Skipped, Suite, implementation, suite
from suites.store.schema import Row

suites.implementation("mine", "embedding", phases=["forward"], when=lambda case: not case.options)(
    lambda input, weight: weight[input]
)


@suite("take")
class Take(Suite):
    def cases(self, request):
        yield Case(self.name, request.workload or workloads.SMALL, "forward")

    def inputs(self, case, device):
        source = seeded.values([case.workload.rows], case.dtype, device, "source")
        for batch in seeded.lookups(case.workload):
            index = seeded.index_tensor(batch.indices, case.index_dtype, device)
            yield Inputs(case, (source, index), columns={"lookups": 7})

    def reference(self, inputs):
        source, index = map(reference.host, inputs.args)
        return [Expected(torch.from_numpy(source[index]))]

    def footprint(self, case):
        return 1000

    def metrics(self, trial) -> Row:
        return {"where": f"{trial.impl.name} {trial.device.type} {len(trial.result())}"}

    def finding(self, rows):
        return f"{len(rows)} took part."


implementation("torch", "take")(torch.take)
implementation("ready", "take", setup=True)(lambda inputs: Call(lambda: inputs.args[0][inputs.args[1]]))
"""


def command(*words):
    return subprocess.check_output([sys.executable, "-m", *map(str, words)], cwd=ROOT, text=True)


def test_the_ops():
    weight, ids = torch.tensor([[3.0, 4.0], [1.0, 0.0]], requires_grad=True), torch.tensor([[0, 0, 1]])
    extras = {"sparse": True, "coalesce": True, "max_norm": 1.0, "inplace": False}
    out = embedlab.embedding_bag(ids, weight, mode="sum", **extras)
    assert torch.autograd.grad(out.sum(), weight)[0].values().tolist() == [[2, 2], [1, 1]]
    assert embedlab.embedding(ids, weight, algorithm="index_add").shape == (1, 3, 2)
    assert embedlab.gather(weight, 0, ids[:, 1:]).tolist() == [[3, 0]]
    stock = torch.nn.Sequential(torch.nn.Embedding(2, 2), torch.nn.EmbeddingBag(2, 2))
    assert list(map(type, embedlab.convert(stock, inplace=False))) == [
        embedlab.Embedding,
        embedlab.EmbeddingBag,
    ]
    assert issubclass(embedlab.BuildError, Exception) and embedlab.load("cpu") is None


def test_a_plug_in_and_its_results(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    flags = ["--preset", "smoke", "--device", "cpu", "--threads", 1, "--allocator", "system", "--timeout", 60]
    cases = ["--plugin", tmp_path / "mine.py", "-k", "embedding/small/forward/float32/int64", "-k", "take/"]
    assert "take: 2 took part." in command("suites.run", *flags, *cases, "--profile", "--out", tmp_path)
    (path,) = store.list_files(tmp_path)
    rows = store.read(path)
    assert rows.impl.tolist() == ["torch", "embedlab", "mine", "torch", "ready"] and set(rows.status) == {
        "ok"
    }
    assert rows[["lookups", "where"]].iloc[-1].tolist() == [7, "ready cpu 1"]
    assert store.speedups(rows).notna().all() and len(profiling.read(tmp_path / rows.profile_path[0]).kernels)
    store.merge([path], tmp_path / "merged")
    assert len(store.read_folder(tmp_path / "merged")[0]) == len(rows)


def test_recording_and_reading_a_trace(tmp_path):
    with suites.record(tmp_path / "ids.npz"):
        torch.nn.Embedding(50, 8)(torch.tensor([3, 1, 3]))
    assert traces.read(traces.Source(tmp_path / "ids.npz")).indices.tolist() == [3, 1, 3]
    assert "embedding/" in command("suites.run", "--trace", tmp_path / "ids.npz", "--list")


def test_a_traces_flags_in_a_parser_of_the_users():
    traces.add_arguments(parser := argparse.ArgumentParser())
    source = traces.Source("ids.csv", index_column="item", remap=True)
    assert traces.from_arguments(parser.parse_args(source.argv())) == source
    assert traces.from_arguments(parser.parse_args([])) is None
    with pytest.raises(traces.TraceError, match="--remap needs --trace"):
        traces.from_arguments(parser.parse_args(["--remap"]))


@pytest.mark.parametrize(
    "name",
    [
        *("Unsupported", "cases.Request", "errors.UsageError", "ops.base.OpSuite", "peers.require"),
        *("profiling.profile", "registry.Unsupported", "studies.study.Study", "trial.prepare", "trial.Trial"),
        *("store.StoreError", "store.schema.BASELINE", "traces.TraceError", "measure.check.check"),
        *("comparison.compare_runs", "comparison.read_comparison", "run.main", "compare.main", "doctor.main"),
    ],
)
def test_a_released_name(name):
    module, _, attribute = f"suites.{name}".rpartition(".")
    assert getattr(importlib.import_module(module), attribute)


def test_an_alias_is_the_module_itself_and_hides_no_typo():
    assert importlib.import_module("suites.ops.gather") is importlib.import_module(
        "suites.catalog.ops.gather"
    )
    with pytest.raises(ModuleNotFoundError, match=r"suites\.ops\.gahter"):
        importlib.import_module("suites.ops.gahter")
