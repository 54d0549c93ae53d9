"""A page says what was not measured, and leads to the run or the command that has it."""

import shlex

import pytest

from dashboard.filters import Filters
from suites.results import findings
from tests.dashboard.helpers import STEP, row, studies, write
from tests.dashboard.recorder import look, view_of
from tests.suite.helpers import plan


def steps(*impls, workload="a", **changes):
    return [row(impl, workload=workload, **STEP, **changes) for impl in ("torch", "embedlab", *impls)]


def planned(command):
    return plan(*shlex.split(command.removeprefix("python -m suites.run")))


@pytest.mark.parametrize("elsewhere", [None, "", "reference"])
@pytest.mark.parametrize("name", ["training", "studies"])
def test_a_small_run_leads_to_the_run_and_the_command_that_have_more(tmp_path, name, elsewhere):
    write(tmp_path, "small", [row("torch")], day=5)
    write(tmp_path, "as-small", [row("torch"), row("embedlab")], day=4)
    if elsewhere is not None:
        write(tmp_path / elsewhere, "large", steps() + studies())
    page = look(view_of(tmp_path), name)
    assert not any("filter" in text for text in page.sentences())
    assert len(page.runs_linked) == (elsewhere is not None)
    assert all(look(view_of(tmp_path, run=run), name).figures for run in page.runs_linked)
    (command,) = page.commands
    wanted = {suite for suite in findings.STUDIES if (suite == "training_step") == (name == "training")}
    assert {task.case.suite for task in planned(command)} == wanted


@pytest.mark.parametrize("name", ["training", "studies"])
def test_only_filters_that_hide_the_rows_are_blamed(tmp_path, name):
    write(tmp_path, "run", [row("torch"), *steps(), *studies()])
    page = look(view_of(tmp_path, Filters({"suite": ["embedding"]})), name)
    assert "The filters hide" in page.answers[0] and not page.commands
    assert [cell.goto["suite"] for cell in page.cells if cell.goto] == [""]


@pytest.mark.parametrize("skipped", [False, True])
def test_a_missing_fused_optimizer_is_named(tmp_path, skipped):
    absent = row("fbgemm", workload="a", **STEP, status="skipped", reason="not installed", time_median_s=None)
    write(tmp_path, "mine", steps() + [absent] * skipped, day=2)
    write(tmp_path, "peers", steps("fbgemm") + steps(workload="b"), day=1)
    page = look(view_of(tmp_path), "training")
    (warning,), (command,) = page.sentences("warning"), page.commands
    assert "no fused optimizer" in warning and ("not installed" in warning) == skipped
    assert page.runs_linked == ["peers"] and any("fbgemm" in task.impls for task in planned(command))
    page = look(view_of(tmp_path, run="peers"), "training")
    assert not page.commands and any("timed in 1 of these 2 steps" in text for text in page.sentences())


@pytest.mark.parametrize("clock", ["wall", "device"])
def test_on_a_gpu_each_figure_of_times_names_its_own_clock(tmp_path, clock):
    """The times are invented."""
    other = "wall" if clock == "device" else "device"
    rows = (
        steps(clock=clock) + [entry | {"clock": clock} for entry in studies()] + [row("torch", clock=other)]
    )
    write(tmp_path, "run", rows, device="cuda:0")
    view = view_of(tmp_path)
    titles = ("int32 against int64", "max_norm")
    for page in (look(view, "training"), *(look(view, "studies", study=title) for title in titles)):
        ((_, scale),) = page.figures.values()
        assert f"{clock} time" in scale.label and other not in scale.label


def test_a_suite_that_the_dashboard_has_never_heard_of_appears(tmp_path):
    times, rows = {"torch": 4, "embedlab": 1}, []
    for kind, phase in (("study", "step"), ("op", "forward"), ("op", "step")):
        new = {"suite": f"new_{kind}", "suite_kind": kind, "phase": phase}
        rows += [row(impl, ms, **new) for impl, ms in times.items()]
    rows += [row(impl, ms, **STEP | {"optimizer": "lion"}) for impl, ms in times.items()]
    write(tmp_path, "run", rows)
    view = view_of(tmp_path)
    study = look(view, "studies")
    assert "embedlab is the fastest in 1" in study.answers[0] and list(study.figures) == ["new_study"]
    lanes = look(view, "overview").figures["Speed over stock"][0]
    assert {(lane.name, lane.panel) for lane in lanes} == {
        ("new_op: embedlab", p) for p in ("forward", "step")
    }
    assert "lion" in look(view, "training").figures["Training step"][0][0].group
    assert look(view, "shape").chosen["my_op"] == "new_op"


@pytest.mark.parametrize("present", [False, True])
def test_a_command_says_when_its_trace_is_not_here(tmp_path, monkeypatch, present):
    monkeypatch.chdir(tmp_path)
    if present:
        (tmp_path / "my ids.npy").touch()
    for day in range(4):
        slow = row("embedlab", 1 if day < 2 else 1.8, time_high_s=1)
        rows = [row("torch"), slow]
        write(tmp_path, f"run{day}", rows, day=day, command="python -m suites.run '--trace=my ids.npy'")
    view = view_of(tmp_path, run="run2")
    for page in (
        look(view, "case"),
        *(look(view, "commits", commits=tab) for tab in ("Two runs", "History")),
    ):
        texts = [*page.commands, *(text for cell in page.cells for text in (cell.text, cell.detail))]
        assert any("--trace=my ids.npy" in text for text in texts)
        assert any("needs the trace my ids.npy" in text for text in texts) != present
