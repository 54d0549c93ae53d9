"""A study whose bits change names the op that changed them."""

import itertools

import pytest
import torch

from suites.catalog.studies import gradient_penalty
from suites.engine.examine import Judge, examine
from suites.engine.trial import prepare
from tests.suite.helpers import plan

CALLS = itertools.count()
CAUSES = {"threads": lambda: torch.get_num_threads() == 3, "repeat": lambda: next(CALLS) % 2, "none": bool}


@torch.library.custom_op("planted::nudge", mutates_args=())
def nudge(values: torch.Tensor, cause: str) -> torch.Tensor:
    return values.nextafter(2 * values) if CAUSES[cause]() else values.clone()


@pytest.mark.parametrize("cause", CAUSES)
def test_the_planted_op_is_named_and_not_the_lookup(monkeypatch, request, cause):
    loss = gradient_penalty._loss
    monkeypatch.setattr(gradient_penalty, "_loss", lambda *args: loss(*args[:-1], nudge(args[-1], cause)))
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)
    trial = prepare(plan("--preset=smoke", "--suite=gradient_penalty")[0].case, "embedlab", "cpu")
    # On some CPUs stock's matmul also changes with the threads, but it comes after the planted op.
    found = examine(trial, Judge(trial.inputs), [3] * (cause == "threads"))
    assert found.ok and found.deterministic == (cause == "none") and torch.get_num_threads() == 1
    assert found.varying_op == (None if cause == "none" else "planted::nudge")
