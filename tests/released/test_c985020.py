"""Files that release c985020 wrote open whole. Never rewrite them: they stand for those that users have."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from dashboard import report
from suites import compare, profiling, run, store, traces
from suites.catalog import registry
from suites.model.cases import Request
from suites.model.measurement import columns
from suites.results import comparisons, released
from suites.results.comparisons import list_comparisons, read_comparison, summary
from tests.dashboard.helpers import text_of
from tests.suite.helpers import examine, plan

FILES = Path(__file__).with_name("c985020")
RUNS = {path.parent.name: path for path in FILES.glob("*/*.parquet") if path.parent.name != "comparisons"}


@pytest.mark.parametrize("name", ["run", "profiled", "unfinished"])
def test_a_run_opens_with_every_value_and_gains_its_roles(name):
    stored, now = pq.read_table(RUNS[name]), store.read_table(RUNS[name])
    assert now.select(stored.column_names).equals(stored)
    assert set(now["workload_source"].to_pylist()) == {
        {"run": "preset", "profiled": "trace"}.get(name, "shape")
    }
    assert not any(now[name].null_count for name in released.ADDED if name not in ("usage", "processes"))
    assert now["processes"].to_pylist() == [time and 1 for time in now["time_median_s"].to_pylist()]


def test_a_released_plug_in_is_a_plug_in_whatever_its_name():
    rows = store.read(RUNS["run"], ["impl", "origin", "sum_order"]).drop_duplicates("impl").set_index("impl")
    assert rows.loc["x-index-add"].tolist() == ["plugin", "unstated"]
    assert rows.loc["embedlab-index-add"].tolist() == ["ours", "atomic"]


def test_what_is_filled_in_is_what_the_registry_declares():
    registry.load()
    rows = {
        (suite.name, name): registry.row(case, name)
        for suite in registry.SUITES.values()
        for case in suite.cases(Request("smoke"))
        for name in registry.IMPLEMENTATIONS[suite.name]
    }
    rows = {key: row for key, row in rows.items() if key[0] in (*released._OPS, *released._STUDIES)}
    known = {key: row for key, row in rows.items() if released.role(*key).origin != "plugin"}
    assert len(known) == 41
    for key, row in known.items():
        assert columns(released.role(*key)).items() <= row.items(), key


def test_todays_kernels_give_the_released_bits():
    rows = store.read(RUNS["run"]).query("sum_order == 'fixed'")
    cases = {task.case.id: task.case for task in plan("--preset=smoke")}
    assert len(rows) >= 4
    for row in rows.itertuples():
        found = examine(cases[row.case], row.impl)
        assert (found.input_digest, found.digest) == (row.input_digest, row.digest)


def test_an_unfinished_run_says_why_it_cannot_go_on_and_is_kept(tmp_path, capsys):
    folder = shutil.copytree(FILES / "unfinished", tmp_path / "unfinished")
    assert run.main(["--resume", "--out", str(folder)]) == 2
    assert "the code has changed" in capsys.readouterr().err
    assert (folder / RUNS["unfinished"].name).read_bytes() == RUNS["unfinished"].read_bytes()


def test_a_comparison_opens_and_runs_compare(tmp_path):
    (path,) = list_comparisons(FILES)
    stored, now = pd.read_parquet(path), read_comparison(path)
    pd.testing.assert_frame_equal(now[stored.columns], stored)
    assert set(now) == set(comparisons.SCHEMA.names)
    assert "2 inconclusive" in summary(read_comparison(path))
    assert compare.main([str(RUNS["run"])] * 2 + ["--out", str(tmp_path)]) == 0


def test_a_profile_opens():
    kernels, memory, trace = profiling.read(FILES / "profiled" / store.read(RUNS["profiled"]).profile_path[0])
    assert "embedlab::pool" in set(kernels.name) and memory["bytes"].iloc[-1] == 2 * 4 * 4
    assert json.loads(trace.read_text())["traceEvents"]


def test_a_recording_opens():
    tokens, bags = (traces.read(traces.Source(FILES / "recording.npz", table)) for table in "01")
    assert (tokens.indices.tolist(), tokens.offsets, tokens.rows, tokens.dim) == ([3, 1, 3], None, 50, 8)
    assert (bags.indices.tolist(), bags.offsets.tolist()) == ([5, 7, 5, 19], [0, 3, 4])
    assert bags.weights.tolist() == [1, 0.5, 2, 4]


@pytest.mark.parametrize(
    ("folder", "text"),
    [
        ("run", "x-index-add"),
        ("unfinished", "is unfinished"),
        ("profiled", "Perfetto"),
        ("", "2 inconclusive"),
    ],
)
def test_the_dashboard_shows_them(tmp_path, folder, text):
    assert report.main([str(FILES / folder), "--out", str(tmp_path / "report.html")]) == 0
    assert text in text_of((tmp_path / "report.html").read_text(encoding="utf-8"))
