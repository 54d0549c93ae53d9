"""Runs the next large case on the GPU, for ncu to measure. scripts/gpu-check starts it once for each."""

import sys
from functools import partial

import torch

from tests.cuda import cases
from tests.cuda.gpu_check.ledger import Ledger


def run(case: cases.Case) -> None:
    problem = cases.Problem(case, "cuda")
    problem.results()
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        problem.results()
        torch.cuda.synchronize()


if __name__ == "__main__":
    sys.exit(Ledger.inherited().run_each({str(case): partial(run, case) for case in cases.LARGE}, most=1))
