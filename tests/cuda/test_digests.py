"""Through the public ops, the emulated CUDA kernels give the CPU kernels' bits, and their asserts."""

import pytest

import embedlab
from suites.gpu_check import cases, checks, tuning
from suites.gpu_check.problem import Problem
from tests.cuda import emulator


@pytest.mark.usefixtures("emulated_knobs")
@pytest.mark.parametrize("case", cases.SMALL, ids=str)
def test_small(case):
    expected = Problem(case, "cpu").digest()
    with emulator.serving():
        assert Problem(case, "cpu").digest() == expected
        with tuning.tuned("wide", 1):
            assert Problem(case, "cpu", "int32").digest() == expected


@pytest.mark.parametrize(("call", "phrase"), checks.BAD_CALLS.items())
def test_each_bad_call_of_gpu_check_meets_its_assert(call, phrase):
    try:
        with emulator.serving(), pytest.raises(RuntimeError, match=phrase):
            exec(checks.BAD_PROGRAM.format(device="cpu", call=call), {})
    finally:
        embedlab.disable()
