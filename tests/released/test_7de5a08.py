"""Files that release 7de5a08 wrote open whole. Never rewrite them: they stand for those that users have.

Only the path and the host's name in each trace.json were replaced.
"""

import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from dashboard import report
from suites import compare, profiling, store, traces
from suites.cli import details
from suites.results import diagnoses
from suites.results.comparisons import list_comparisons, read_comparison, summary
from tests.dashboard.helpers import text_of
from tests.suite.helpers import examine, plan

FILES = Path(__file__).with_name("7de5a08")
RUNS = {name: store.list_files(FILES / name)[0] for name in ("run", "profiled")}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_with_every_value(name):
    stored = pq.read_table(RUNS[name])
    assert store.read_table(RUNS[name]).select(stored.column_names).equals(stored)


@pytest.mark.parametrize(
    ("name", "flag", "count"),
    [("run", "--preset=smoke", 12), ("profiled", f"--trace={FILES}/recording.npz", 2)],
)
def test_todays_kernels_give_the_released_bits(name, flag, count):
    rows = store.read(RUNS[name]).query("sum_order == 'fixed'")
    cases = {task.case.id: task.case for task in plan(flag)}
    assert len(rows) == count
    for row in rows.itertuples():
        found = examine(cases[row.case], row.impl)
        assert (found.input_digest, found.digest) == (row.input_digest, row.digest), row.case


def test_a_comparison_opens_and_runs_compare(tmp_path):
    (path,) = list_comparisons(FILES)
    stored, now = pd.read_parquet(path), read_comparison(path)
    pd.testing.assert_frame_equal(now[stored.columns], stored)
    assert summary(now).startswith("No regression")
    assert compare.main([str(RUNS["run"])] * 2 + ["--out", str(tmp_path)]) == 0


def test_a_diagnosis_opens():
    path = FILES / "diagnoses/20261231-060749-188222-3cf5.parquet"
    stored, now = pq.read_table(path).to_pylist(), diagnoses.read(path)
    assert all(
        row.items() <= vars(outcome).items() for row, outcome in zip(stored, now.outcomes, strict=True)
    )
    assert (now.name, now.sites["site"].tolist(), len(now.notes)) == ("train.py", ["train.py:8"], 2)
    assert now.best_speedup == pytest.approx(2.255, abs=1e-3) and "table.sparse = True" in now.code


def test_a_profile_opens_and_claims_no_share_of_a_call_that_it_did_not_time():
    rows = store.read(RUNS["profiled"])
    folder = FILES / "profiled" / rows.profile_path[0]
    profile = profiling.read(folder)
    pd.testing.assert_frame_equal(profile.kernels, pd.read_parquet(folder / "kernels.parquet"))
    assert (
        profile.memory["bytes"].iloc[-1] == 2 * 4 * 4 and json.loads(profile.trace.read_text())["traceEvents"]
    )
    printed = "\n".join(list(details.profiles(rows, FILES / "profiled"))[:-1])
    assert "embedlab::pool" in printed and "%" not in printed


def test_a_recording_opens():
    tokens, bags = (traces.read(traces.Source(FILES / "recording.npz", table)) for table in "01")
    assert (tokens.indices.tolist(), tokens.rows, tokens.dim) == ([3, 1, 3] * 2, 50, 8)
    assert (bags.indices.tolist(), bags.offsets.tolist()) == ([5, 7, 5, 19], [0, 3, 4])
    assert bags.weights.tolist() == [1, 0.5, 2, 4]
    loads = [task.case.workload for task in plan(f"--trace={FILES}/recording.npz")]
    assert {(load.call.op, load.recorded_calls) for load in loads} == {("embedding", 2), ("embedding_bag", 1)}


@pytest.mark.parametrize(
    ("folder", "text"), [("run", "scatter_add"), ("profiled", "Perfetto"), ("", "train.py")]
)
def test_the_dashboard_shows_them(tmp_path, folder, text):
    assert report.main([str(FILES / folder), "--out", str(tmp_path / "report.html")]) == 0
    shown = text_of((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert text in shown and "cannot be read" not in shown
