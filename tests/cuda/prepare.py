"""The first two steps of scripts/gpu-check: `machine` describes it, and `build` fills the cache."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

import embedlab
from embedlab import _build, _build_cuda, _native
from tests.cuda import backends


def machine() -> None:
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, CUDA {torch.version.cuda}")
    if not torch.cuda.is_available():
        print("torch sees no GPU. Without one, scripts/test runs the CUDA source on the CPU.")
        sys.exit(2)
    print(torch.cuda.get_device_properties(0))


def build(batches: Sequence[int] = ()) -> None:
    libraries = [_build_cuda.library(), _native.bindings_library(), _native.cpu_library()]
    _build.torch_extension_tools()  # threads must not race to import it
    jobs = [partial(_build.build, library) for library in libraries]
    jobs += [partial(backends.cuda_path, batch) for batch in batches]
    with ThreadPoolExecutor(len(jobs)) as pool:
        for path in pool.map(lambda job: job(), jobs):
            print(path)
    embedlab.load("cuda")


def build_sweep() -> None:
    from tests.cuda import sweep

    build(sweep.BATCHES)


if __name__ == "__main__":
    try:
        {"machine": machine, "build": build, "build-sweep": build_sweep}[sys.argv[1]]()
    except embedlab.BuildError as error:
        sys.exit(str(error))
