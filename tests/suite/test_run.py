"""The command as a user meets it."""

import shlex

import numpy as np
import pandas as pd
import pytest
import torch

import embedlab
from suites import store
from suites.run import main
from tests.suite.helpers import FORWARD, SMALL, only_run, plan

OPS = ["embedding", "embedding_bag", "gather"]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("smoke")
    assert main([*SMALL, "--suite", ",".join(OPS), "--out", str(out)]) == 0
    (path,) = out.iterdir()
    return pd.read_parquet(path)


def test_every_implementation_races(smoke):
    stock = {"torch", "torch-index-add", "torch-sparse", "torch-deterministic"}
    for op in OPS:
        assert set(smoke[smoke.suite == op].impl) == stock | (
            {"torch-indexing"} if op == "embedding" else set()
        ) | {
            "embedlab",
            "embedlab-index-add",
            "embedlab-sparse",
        }


def test_only_stocks_bag_double_backward_is_missing(smoke):
    assert set(smoke["dtype"][smoke.status == "inexact"]) <= {"bfloat16"}
    missing = smoke[~smoke.status.isin(["ok", "inexact"])]
    assert set(zip(missing.suite, missing.phase, missing.impl, missing.status, strict=True)) == {
        ("embedding_bag", "double_backward", impl, "unsupported") for impl in ("torch", "torch-deterministic")
    }


def test_every_row_took_every_step(smoke):
    ok = smoke[smoke.status == "ok"]
    steps = ["rel_error", "time_median_s", "peak_bytes", "deterministic_process", "deterministic_threads"]
    assert (
        ok[[*steps, "digest", "input_digest", "distinct_rows", "hardware_fingerprint"]].notna().all(axis=None)
    )
    assert (ok[ok["sparse"] != "returned"].floor_s > 0).all()
    assert (ok.groupby("case").input_digest.nunique() == 1).all()


def test_our_sorted_kernels_are_deterministic_across_index_dtypes(smoke):
    ours = smoke[smoke.impl.isin(["embedlab", "embedlab-sparse"])]
    assert ours.deterministic.all()
    assert (ours.groupby([ours.case.str.rpartition("/")[0], "impl"]).digest.nunique() == 1).all()


def test_the_stored_command_selects_its_case_alone(smoke):
    for case, rows in smoke.groupby("case"):
        tasks = plan(*shlex.split(rows.command.iloc[0])[3:])
        assert [(task.case.id, list(task.impls)) for task in tasks] == [(case, list(rows.impl))]


def test_a_token_trace_races_all_three_ops(tmp_path, capsys):
    trace = tmp_path / "[red] it's.npy"
    np.save(trace, np.arange(600, dtype=np.uint16) % 50)
    shape = ["--rows=70", "--dim=8", "--lookups=200", "--allocator=system", "--profile"]
    filters = ["--suite", ",".join(OPS), "-k", "/backward/float32/int32", "--impl=embedlab"]
    assert main([*SMALL, "--trace", str(trace), *shape, *filters, "--out", str(tmp_path)]) == 0
    rows = only_run(tmp_path)
    assert rows.suite.tolist() == OPS and set(rows.status) == {"ok"}
    assert set(zip(rows.rows, rows.lookups, rows.distinct_rows, rows.hottest_share, strict=True)) == {
        (70, 200, 50, 0.02)
    }
    assert all((tmp_path / path).exists() for path in rows.profile_path)
    assert f"--trace={trace}" in shlex.split(rows.command[0])
    printed = capsys.readouterr().out
    assert trace.name in printed
    assert str(store.list_files(tmp_path)[0]) in printed and "python -m dashboard" in printed


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--device=cuda"], "no GPU, because"),
        (["--device=cuda:all"], "no GPU, because"),
        (["--device=tpu"], "expected auto"),
        (["--device=cpu,cuda"], "expected auto"),
        (["--suite=nope"], "embedding, embedding_bag, gather"),
        (["--impl=nope"], "choose from embedlab"),
        (["--dtype=int8"], "choose from bfloat16"),
        (["-k", "nope"], "no case"),
        (["--trace=nope.npy"], "no such file"),
        (["--trace=nope.npy", "--zipf=1"], "cannot go with"),
        (["--resume"], "holds no run"),
    ],
)
def test_what_cannot_run_is_one_line(tmp_path, capsys, monkeypatch, given, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main([*given, "--out", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flag", ["--shard=0/2", "--shard=3/2", "--shard=x", "--threads=0", "--rows=-1", "--dim=1.5", "--zipf=nan"]
)
def test_a_bad_value_names_its_flag(capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        main([flag])
    assert f"argument {flag.partition('=')[0]}: expected" in capsys.readouterr().err


def test_a_failed_build_exits_with_2(tmp_path, capsys, monkeypatch):
    def fail(device_type):
        raise embedlab.BuildError("no C++ compiler")

    monkeypatch.setattr(embedlab, "load", fail)
    assert main([*SMALL, "-k", FORWARD, "--out", str(tmp_path)]) == 2
    assert capsys.readouterr().err == "error: no C++ compiler\n"
