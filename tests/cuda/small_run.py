"""Runs the small cases once on the GPU, for compute-sanitizer to watch. scripts/gpu-check starts it."""

import sys
from functools import partial

import torch

from tests.cuda import backends, cases
from tests.cuda.gpu_check.ledger import Ledger


def main(target: str = "cuda") -> int:
    with backends.using(target) as kernels:

        def run(case: cases.Case, wide: int, index_dtype: torch.dtype) -> None:
            with kernels.tuned("wide", wide):
                cases.Problem(case, kernels.device, index_dtype).results()
            if target == "cuda":
                torch.cuda.synchronize()  # so that a fault is charged to its own case

        work = {
            f"{case} wide={wide}": partial(run, case, wide, index_dtype)
            for wide, index_dtype in enumerate((torch.int32, torch.int64))
            for case in cases.SMALL
        }
        return Ledger.inherited().run_each(work)


if __name__ == "__main__":
    sys.exit(main())
