"""The check passes what is right and nothing else, and the references are right."""

from dataclasses import replace

import pytest
import torch

from suites.catalog import registry
from suites.catalog.problem import Expected
from suites.engine import bits
from suites.engine import examine as facts
from suites.engine.check import check
from suites.engine.trial import prepare
from suites.model.cases import Request, Workload

registry.load()
LOADS = [Workload("ragged", 13, 5, 90, zipf=1.0, bag_size=3, ragged=True), Workload("one", 1, 1, 1)]
CASES = [
    case
    for op in ("embedding", "embedding_bag", "gather")
    for load in LOADS
    for case in registry.SUITES[op].cases(Request("full", "cpu", load))
    if case.index_dtype == "int64"
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_the_reference_takes_our_result_and_no_other(case):
    trial = prepare(case, "embedlab-sparse" if "sparse" in case.options else "embedlab", "cpu")
    expected, dtype = facts.expect(trial.inputs), getattr(torch, case.dtype)
    results = trial.result()
    assert check(results, expected, dtype, strict=True).fault is None
    if any(want.value.any() for want in expected):
        assert check(tuple(result * 1.1 for result in results), expected, dtype, strict=True).fault


def fault(got, want, strict=False):
    return check((got,), [want], got.dtype, strict).fault


def test_half_precision_sums_race_but_are_not_strictly_right():
    thousand_ones = Expected(torch.tensor([1000.0], dtype=torch.float64), terms=1000)
    stuck = torch.tensor([256.0], dtype=torch.bfloat16)
    assert check((stuck,), [thousand_ones], torch.bfloat16, False).rel_error == pytest.approx(0.744)
    assert fault(stuck, thousand_ones) is None and check((stuck,), [thousand_ones], stuck.dtype, False).far
    assert fault(0 * stuck, thousand_ones)
    assert fault(stuck, thousand_ones, strict=True)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("row", [0, 1])
def test_nan_and_infinity_never_pass(bad, row):
    want = Expected(torch.ones(1, 2).double(), terms=10**9, rows=torch.tensor([1]), shape=(3, 2))
    got = torch.tensor([[0.0, 0], [1, 1], [0, 0]])
    assert fault(got, want) is None and fault(got.to_sparse(1), want) is None
    got[row, 0] = bad
    assert fault(got, want) and fault(got.to_sparse(1), want) and fault(got.to_sparse(), want)


def test_a_copy_must_be_exact():
    want = Expected(torch.ones(4))
    assert fault(torch.ones(4), want) is None
    assert fault(torch.ones(4).nextafter(torch.tensor(2.0)), want)


def test_shape_dtype_and_type_count():
    want = Expected(torch.ones(4).double(), terms=1)
    assert "shape" in fault(torch.ones(1, 4), want)
    assert "shape" in fault(torch.ones(4), replace(want, shape=(2, 2)))
    assert "dtype" in check((torch.ones(4).double(),), [want], torch.float32, False).fault
    assert "NoneType" in check((None,), [want], torch.float32, False).fault


def test_bits_tell_zeros_apart_and_nans_not():
    zero, minus_zero = torch.zeros(3), -torch.zeros(3)
    assert bits.digest([zero]) != bits.digest([minus_zero])
    assert bits.difference([zero], [minus_zero]) and not bits.difference([zero], [zero.clone()])
    nans = torch.tensor([[0x7FC00000], [0x7FC00001], [-0x400000]], dtype=torch.int32).view(torch.float32)
    assert len({bits.digest([nan]) for nan in nans}) == 1


def test_our_ops_are_not_excused_as_unsupported():
    assert facts.failure(NotImplementedError("no kernel"))[0] == "unsupported"
    assert facts.failure(NotImplementedError("no kernel"), ours=True)[0] == "crashed"
