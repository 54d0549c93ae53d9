"""The first two steps of scripts/gpu-check: `machine` describes it, and `build` fills the cache."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

import embedlab
from embedlab import _build, _native
from tests.cuda import backends, sweep


def machine():
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, CUDA {torch.version.cuda}")
    if not torch.cuda.is_available():
        print("torch sees no GPU. Without one, scripts/test runs the CUDA source on the CPU.")
        sys.exit(2)
    print(torch.cuda.get_device_properties(0))


def build():
    jobs = [partial(_build.build, library()) for library in (_native.bindings_library, _native.cpu_library)]
    jobs += [partial(backends.cuda_path, batch) for batch in (None, *sweep.BATCHES)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        for path in pool.map(lambda job: job(), jobs):
            print(path)
    embedlab.load("cuda")


if __name__ == "__main__":
    {"machine": machine, "build": build}[sys.argv[1]]()
