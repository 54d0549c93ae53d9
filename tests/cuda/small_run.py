"""Runs the small cases once on the GPU, for compute-sanitizer to watch."""

import torch

from tests.cuda import backends, cases

if __name__ == "__main__":
    with backends.using("cuda") as kernels:
        for wide, index_dtype in enumerate((torch.int32, torch.int64)):
            with kernels.tuned("wide", wide):
                for case in cases.SMALL:
                    cases.Problem(case, "cuda", index_dtype).results()
    torch.cuda.synchronize()
    print(f"ran {2 * len(cases.SMALL)} cases")
