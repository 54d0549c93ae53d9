"""The real cases of scripts/gpu-check: they exist, they run, and they reach every H100 goal."""

import subprocess
import sys

from suites import store
from tests.cuda import cases, small_run
from tests.cuda.gpu_check.fingerprint import ROOT
from tests.cuda.gpu_check.ledger import Ledger
from tests.cuda.gpu_check.timings import GOAL_CASES, GOAL_IMPLS, STEP_CASES
from tests.cuda.jobs import command


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True)


def test_the_goal_cases_are_in_the_default_preset_and_no_others_match(tmp_path):
    chosen = [case for group in (*GOAL_CASES, STEP_CASES) for case in group]
    flags = ["--device", "cuda", "--list", "--impl", GOAL_IMPLS, *(f"-k={case}" for case in chosen)]
    _, listing = command(tmp_path, "suites.run", *flags, memory_bytes=80 * 10**9)
    assert sorted(line.split()[0] for line in listing.splitlines()) == sorted(chosen)


def test_the_quick_groups_reach_every_goal_and_every_op(tmp_path):
    """A case's skew and size are the same on any device, so the CPU's reference rows can stand in."""
    quick = {case for group in GOAL_CASES[:-1] for case in group}
    rows = {
        (row["case"], row["impl"]): row | {"device": "cuda:0", "run_id": "one"}
        for path in store.list_files(ROOT / "results/reference")
        for row in store.read_table(path).to_pylist()
        if row["case"] in quick and row["impl"] in GOAL_IMPLS.split(",") and row["device"] == "cpu"
    }
    store.write(tmp_path / "run.parquet", rows.values())
    table = python("-m", "benchmarks.targets", tmp_path).partition("\n\n")[0].splitlines()[2:]
    assert len(table) >= 5
    assert [line for line in table if not line.split("|")[-2].strip()] == [table[-1]]
    assert "training step" in table[-1]  # which has a step of its own

    ops = ("embedding", "embedding_bag", "gather")
    phases = {(row["suite"], row["phase"]) for row in rows.values()}
    assert phases == {(op, phase) for op in ops for phase in ("forward", "backward")}
    assert all(len({case.partition("/")[0] for case in group}) == 1 for group in GOAL_CASES)


def test_the_small_run_goes_on_from_its_ledger(tmp_path, monkeypatch, capsys):
    ledger = Ledger(tmp_path / "progress.jsonl", "memcheck")
    for name, value in ledger.variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(cases, "SMALL", cases.SMALL[:1])
    ledger.record([f"{cases.SMALL[0]} wide=0"], "failed")
    assert small_run.main("emulated") == 0
    assert capsys.readouterr().out.splitlines() == ledger.having("ran") == [f"{cases.SMALL[0]} wide=1"]
