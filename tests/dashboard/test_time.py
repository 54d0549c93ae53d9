"""What the Time page says about the runner is true of the runner."""

import shlex

import pytest

from dashboard import words
from dashboard.views.scaling import AXES
from suites.engine import floor
from tests.dashboard.helpers import row, write
from tests.dashboard.recorder import look, view_of
from tests.suite.helpers import plan


@pytest.mark.parametrize("suite", ["embedding", "embedding_bag", "gather"])
def test_each_missing_sweep_comes_with_a_command_that_makes_it(tmp_path, suite):
    bags = suite == "embedding_bag"
    write(tmp_path, "run", [row("torch", suite=suite, bags=64 if bags else None)])
    page = look(view_of(tmp_path), "time", time="Scaling")
    axes = ["lookups", "dim", "zipf", "rows", "bag_size"][: len(AXES) - (not bags)]
    for axis, command in zip(axes, page.commands, strict=True):
        cases = [task.case for task in plan(*shlex.split(command.removeprefix("python -m suites.run")))]
        assert {case.suite for case in cases} == {suite}
        assert [name for name in axes if len({getattr(case.workload, name) for case in cases}) > 1] == [axis]


def test_a_sweep_that_is_there_is_drawn_and_needs_no_command(results):
    page = look(view_of(results), "time", time="Scaling")
    assert len(page.figures) == 1 and page.commands and not any("--lookups" in c for c in page.commands)


@pytest.mark.parametrize("clock", ["wall", None])
def test_only_files_of_this_runner_are_said_to_take_floors_in_turns(tmp_path, clock):
    write(tmp_path, "run", [row("torch")], clock=clock)
    caption = look(view_of(tmp_path), "time", time="Floor").sentences("note")[-1]
    assert (words.size(floor.LARGE) in caption) == bool(clock)
