"""Ops and whole steps are told apart, and each change of bits has its place, its check and its op."""

import random
from collections import Counter

import pytest

from dashboard.filters import Filters
from suites.results.repeats import CHECKS
from tests.dashboard.helpers import STEP, row, write
from tests.dashboard.recorder import look, numbers, view_of

STUDY = {"suite": "gradient_penalty", "phase": "step"}


@pytest.fixture(params=range(4))
def rows(request, tmp_path):
    """Our ops always repeat. Anything else may fail any check, and our first study case does."""
    chance, found = random.Random(request.param), []
    for kind in ({}, STUDY, STEP):
        for n, impl in ((n, impl) for n in range(4) for impl in ("torch", "embedlab")):
            odds = 0 if (kind, impl) == ({}, "embedlab") else 0.2
            checks = {column: chance.random() >= odds for column in CHECKS}
            checks["deterministic_threads"] &= (kind, n, impl) != (STUDY, 0, "embedlab")
            same = all(checks.values())
            op = None if same or not kind or (n and chance.random() < 0.3) else f"aten::op{len(found)}"
            found.append(row(impl, workload=f"w{n}", deterministic=same, varying_op=op, **checks, **kind))
    write(tmp_path, "run", found)
    return found


@pytest.mark.parametrize("filters", [Filters(), Filters({"impl": ["embedlab"]}), Filters(text="w0")])
def test_each_change_is_counted_with_its_kind_and_listed_with_its_cause(rows, tmp_path, filters):
    kept = [e for e in rows if filters.text in e["case"] and e["impl"] in (filters.impls or [e["impl"]])]
    page = look(view_of(tmp_path, filters), "determinism")
    for answer, scope in zip(page.answers, ("single ops", "whole steps"), strict=True):
        own = [e for e in kept if (e["suite"] == "embedding") == (scope == "single ops")]
        totals, changed = (
            Counter(e["impl"] for e in own if keep or not e["deterministic"]) for keep in (1, 0)
        )
        counts = [n for impl in totals if changed[impl] for n in (changed[impl], totals[impl])]
        assert scope in answer and numbers(answer.partition(".")[0]) == (counts or [len(own)])
    listed = {(case.text, impl.text): (checks.text, op.text) for case, impl, checks, op in page.lines}
    assert listed.keys() == {(e["case"], e["impl"]) for e in kept if not e["deterministic"]}
    for entry in (entry for entry in kept if not entry["deterministic"]):
        checks, op = listed[entry["case"], entry["impl"]]
        assert all((name in checks) != entry[column] for column, name in CHECKS.items())
        unknown = "the lookup itself" if entry["suite"] == "embedding" else "not recorded"
        assert op == (entry["varying_op"] or unknown)


@pytest.mark.parametrize("name", ["overview", "determinism", "studies"])
def test_no_page_calls_our_ops_deterministic_without_naming_the_step_that_is_not(rows, tmp_path, name):
    first = next(e for e in rows if e["impl"] == "embedlab" and not e["deterministic"])
    page = look(view_of(tmp_path), name)
    (said,) = (text for text in page.sentences() if first["varying_op"] in text)
    assert "other thread counts" in said and first["case"] in said
    assert first["case"] in {cell.text for cell in page.cells if cell.kind == "case"}
