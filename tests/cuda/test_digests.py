"""Through the public ops, the CUDA kernels give the CPU kernels' bits."""

import pytest
import torch

from tests.cuda import backends, cases

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def digest(case, device, index_dtype=torch.int64):
    problem = cases.Problem(case, device, index_dtype)
    return cases.digest([*problem.results(), problem.table])  # max_norm rescales the table


@pytest.mark.parametrize("target", ["emulated", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("case", cases.SMALL, ids=str)
def test_small(case, target):
    expected = digest(case, "cpu")
    with backends.using(target) as kernels:
        assert digest(case, kernels.device) == expected
        with kernels.tuned("wide", 1):
            assert digest(case, kernels.device, torch.int32) == expected


@needs_gpu
@pytest.mark.parametrize("case", [case for case in cases.LARGE if not case.atomic], ids=str)
def test_large_on_cuda(case):
    problem = cases.Problem(case, "cuda")
    first = problem.results()
    assert cases.digest(first) == cases.digest(cases.Problem(case, "cpu").results())
    for _ in range(10):
        assert all(map(torch.equal, cases.raw_bytes(problem.results()), cases.raw_bytes(first)))
