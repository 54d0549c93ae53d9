"""The suite that races each of stock's spellings with and without enable()."""

from dataclasses import replace

import pytest
import torch

import embedlab
from suites.catalog.ops import spelling
from suites.catalog.registry import IMPLEMENTATIONS
from suites.engine.examine import Judge
from suites.engine.trial import Trial, make_batches, prepare
from tests.suite.helpers import plan

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")
SHAPE = "--suite=spelling", "--rows=30", "--dim=5", "--lookups=90"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_both_sides_are_right_however_often_they_are_called(dtype):
    tasks = plan(*SHAPE, f"--dtype={dtype}")
    assert len(tasks) == 36
    for task in tasks:
        assert task.impls == ("torch", "embedlab-enable")
        for impl in task.impls:
            trial = prepare(task.case, impl, "cpu")
            embedlab.coverage(reset=True)
            for _ in range(5):
                trial.run()
            found, _ = Judge(trial.inputs).first_result(trial)
            assert found.status == "ok", (task.case.id, impl, found.reason)
            calls = embedlab.coverage().values()
            assert any(each.ours for each in calls) == (impl != "torch"), task.case.id
            assert impl == "torch" or not any(each.stock for each in calls), task.case.id


def test_a_call_with_its_indices_in_another_order_is_wrong():
    for task in plan("--suite=spelling", "--rows=300", "--dim=5", "--lookups=40", "--bag-size=4"):
        (inputs,) = make_batches(task.case, "cpu", 1)
        table, dim, index, last = inputs.args
        moved = (
            (index[0].flip(0), index[1])
            if isinstance(index, tuple)
            else index.flip(min(dim, index.dim() - 1))
        )
        planted = replace(inputs, args=(table, dim, moved, last))
        trial = Trial(IMPLEMENTATIONS["spelling"]["torch"], [planted], torch.device("cpu"))
        assert Judge(inputs).first_result(trial)[0].status == "wrong", task.case.id


def test_it_runs_in_the_survey_and_by_name_only():
    for flags in ([], ["--preset=smoke"], ["--preset=gate"], ["--preset=full"], ["--rows=100"]):
        assert "spelling" not in {task.case.suite for task in plan(*flags)}
    surveyed = [task.case for task in plan("--preset=survey") if task.case.suite == "spelling"]
    for options in spelling.SPELLINGS:
        own = [case for case in surveyed if case.options == options]
        assert {case.dtype for case in own} == {"float32", "bfloat16"}
        assert {case.workload.distinct for case in own} == {False, True}


def test_distinct_indices_are_distinct():
    cases = [task.case for task in plan("--preset=survey", "-k", "distinct/layout=flat")]
    assert cases
    for case in cases:
        first, second = (inputs.args[2] for inputs in make_batches(case, "cpu", 2))
        assert len(first.unique()) == len(first) == case.workload.lookups
        assert not first.equal(second)
