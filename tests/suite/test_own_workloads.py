"""A workloads file, sweeps, and races from Python."""

import shlex

import pytest
import torch

import suites
from suites.catalog import registry
from suites.cli import run
from suites.model.config import CompareConfig
from suites.model.errors import UsageError
from tests.suite.helpers import FORWARD, ROOT, SMALL, config, examine, only_run, plan

ONE = '[[workload]]\nname = "ads"\nops = "embedding_bag"\n'


def team(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "team.toml").write_bytes(text.encode(encoding))
    return plan(f"--workloads={path}")


def test_the_example_names_its_cases():
    cases = [task.case.id for task in plan(f"--workloads={ROOT / 'examples/team.toml'}")]
    assert len(cases) == 6 + 4 + 1
    assert (
        "embedding_bag/clicks-500000x32-n65536-bag8-zipf1.05/mode=mean,sparse=coalesced/backward/float32/int64"
        in cases
    )


def test_every_op_runs_on_a_trace_beside_the_file(tmp_path):
    (tmp_path / "ids.csv").write_text("user,item\n1,5\n1,7\n2,5\n")
    ops = [
        "embedding",
        "embedding_bag",
        "gather",
        "index_select",
        "index_add",
        "scatter_add",
        "training_step",
    ]
    lines = ["[[workload]]", f"ops = {ops}", "trace = 'ids.csv'", "index_column = 1", "bag_column = 'user'"]
    tasks = team(tmp_path, "\r\n".join(lines), "utf-8-sig")
    assert (len(tasks), tasks[0].case.workload.trace.indices.tolist()) == (13, [5, 7, 5])
    assert {examine(task.case, "embedlab").status for task in tasks} == {"ok"}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (ONE + "dim = 3 4", "line 4"),
        (ONE + "bag-size = 3", r"workload 1 \('ads'\): unknown key 'bag-size'; did you mean 'bag_size'"),
        (ONE + 'rows = "many"', "rows: expected a whole number from 1, not 'many'"),
        (ONE + "dim = [8, true]", "dim: expected a whole number"),
        (ONE + "zipf = nan", "zipf: expected a number"),
        (ONE + "phases = []", "phases: expected one of"),
        (ONE + 'options = { mode = "avg" }', "options.mode: expected one of sum, mean, max"),
        (ONE + 'options = { layout = "rows" }', "unknown key 'options.layout'"),
        (ONE + 'options = { mode = "max", sparse = true }', "options.sparse cannot go with"),
        (ONE + "rows = 5\noptions = { padding_idx = 5 }", "options.padding_idx: 5 is outside 5 rows"),
        (ONE + 'trace = "absent.npy"', "absent.npy: no such file"),
        (ONE + ONE, "workload 2.*an earlier workload"),
        ("[[workload]]\nrows = 3", "ops is missing"),
        ('[workload]\nops = "gather"', "double brackets"),
        ('[[workloads]]\nops = "gather"', "did you mean 'workload'"),
    ],
)
def test_a_wrong_key_or_value_is_named(tmp_path, text, phrase):
    with pytest.raises(UsageError, match=phrase):
        team(tmp_path, text)


def test_a_file_in_another_encoding_or_with_shape_flags(tmp_path):
    with pytest.raises(UsageError, match="saved as UTF-8"):
        team(tmp_path, ONE, "utf-16")
    with pytest.raises(UsageError, match="cannot go with --dim=8"):
        plan("--workloads=team.toml", "--dim=8")


def test_lists_cross_into_a_sweep_that_commands_repeat():
    flags = ["--dim=32,128", "--rows=50, 257", "--zipf=0,1.05"]
    tasks = plan(*flags, "--suite=embedding", "-k", "/forward/float32/int64")
    shapes = {(t.case.workload.rows, t.case.workload.dim, t.case.workload.zipf) for t in tasks}
    assert shapes == {(r, d, z) for r in (50, 257) for d in (32, 128) for z in (None, 1.05)}
    asked = config(*flags)
    assert config(*shlex.split(shlex.join(asked.workload_flags()))) == asked
    assert config(*CompareConfig(**asked.unusual()).flags()) == asked
    assert config("--dim=32").dim == 32
    with pytest.raises(UsageError, match="at most 256"):
        plan(*(f"--{name}=1,2,3,4,5,6,7" for name in ("dim", "rows", "lookups")))


@pytest.mark.parametrize("flag", ["--rows=50,257", "--lookups=1,000,000", "--zipf=1,05", "--dim=1,024"])
def test_a_number_with_commas_is_no_sweep(flag, capsys):
    with pytest.raises(SystemExit):
        config(flag)
    assert "could be one number or several" in capsys.readouterr().err


def test_race_checks_and_times_functions_of_this_process():
    def broken(*_):
        raise KeyError("no")

    functions = {
        "mine": lambda ids, table: table[ids],
        "off": lambda ids, table: table[ids - 1],
        "broken": broken,
    }
    before = dict(registry.IMPLEMENTATIONS.get("embedding", {}))
    for _ in range(2):  # as when a cell is run again
        rows = suites.race(
            functions, "embedding", rows=50, dim=8, lookups=64, phases=["backward"], device="cpu"
        )
    rows = rows.set_index("impl")
    assert rows.status[["torch", "embedlab", *functions]].tolist() == ["ok", "ok", "ok", "wrong", "crashed"]
    assert rows.speedup["mine"] == rows.time_median_s["torch"] / rows.time_median_s["mine"]
    assert (rows.origin["mine"], rows.lookups["mine"], rows.deterministic["embedlab"]) == ("plugin", 64, True)
    assert not before or registry.IMPLEMENTATIONS["embedding"] == before
    assert "mine" not in registry.IMPLEMENTATIONS["embedding"]


@pytest.mark.parametrize(
    ("name", "op", "more", "phrase"),
    [
        ("torch", "embedding", {}, "already has"),
        ("embedlab-2", "embedding", {}, "cannot name your function"),
        ("mine", "embeding", {}, "expected one of embedding"),
        ("mine", "embedding", {"mode": "sum"}, "unknown key 'options.mode'"),
        ("mine", "embedding", {"rows": 10**14}, "cannot fit in memory"),
    ],
)
def test_race_refuses_clearly(name, op, more, phrase):
    with pytest.raises(UsageError, match=phrase):
        suites.race({name: torch.embedding}, op, **more)


def test_an_implementation_of_the_calling_process_costs_no_other_row(tmp_path, monkeypatch, capsys):
    registry.load()
    monkeypatch.setitem(registry.IMPLEMENTATIONS, "embedding", dict(registry.IMPLEMENTATIONS["embedding"]))
    suites.implementation("local", "embedding")(lambda ids, table: table[ids])
    assert run.main([*SMALL, "-k", FORWARD, f"--out={tmp_path}"]) == 0
    rows = only_run(tmp_path).set_index("impl")
    assert rows.status.to_dict() == {"torch": "ok", "embedlab": "ok", "local": "skipped"}
    assert rows.origin["local"] == "plugin"
    assert "suites.race" in capsys.readouterr().out
