from pathlib import Path

import pytest

from dashboard.catalog import scan
from tests.dashboard.browser import ROOT
from tests.dashboard.helpers import row, write


def test_own_runs_come_first_then_the_default_reference(tmp_path):
    reference = tmp_path / "reference"
    write(reference, "preset", [row("torch")], day=5)
    write(reference, "trace", [row("torch")], day=6, command="python -m suites.run --trace ids.npy")
    assert list(scan(tmp_path).runs) == ["reference/preset", "reference/trace"]
    write(tmp_path, "z-older", [row("torch")], day=1)
    write(tmp_path, "a-newer", [row("torch")], day=2)
    assert list(scan(tmp_path).runs)[:3] == ["a-newer", "z-older", "reference/preset"]


@pytest.mark.parametrize(("commit", "said"), [("c" * 40, "commit ccccccccc"), (None, "an unknown commit")])
def test_a_summary_names_the_commit_if_there_is_one(tmp_path, commit, said):
    write(tmp_path, "run", [row("torch")], commit=commit)
    assert f"UTC, {said}. " in scan(tmp_path).runs["run"].summary


def test_a_run_in_progress_is_read_again_as_it_grows(tmp_path):
    for impls in (["torch"], ["torch", "embedlab"]):
        write(tmp_path, "run", [row(impl) for impl in impls])
        assert scan(tmp_path).runs["run"].rows()["impl"].tolist() == impls


@pytest.mark.skipif(not (ROOT / "results" / "reference").is_dir(), reason="this copy has no reference runs")
def test_the_committed_runs_open_with_the_default_preset_first():
    catalog = scan(ROOT / "results" / "reference")
    assert not catalog.skipped
    assert next(iter(catalog.runs.values())).workload == "default"
    assert all(run.rows()["ok"].any() for run in catalog.runs.values())


def test_the_usual_folder_falls_back_on_the_packages_reference_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("dashboard.catalog.SHIPPED", tmp_path / "package" / "reference")
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "package" / "reference", "shipped", [row("torch")])
    assert list(scan(Path("results")).runs) == ["reference/shipped"]
    assert not scan(Path("mistyped")).runs
    write(tmp_path / "results", "mine", [row("torch")])
    assert list(scan(Path("results")).runs) == ["mine", "reference/shipped"]
