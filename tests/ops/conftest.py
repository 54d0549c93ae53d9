import pytest
import torch

import embedlab
from embedlab import _native
from embedlab.build import cache, libraries


@pytest.fixture(params=["cpu", "emulated", "cuda"])
def device(request):
    """Runs a test on the CPU kernels, on the CUDA source executed on the CPU, and on any GPU."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        with torch.device("cuda"):
            yield "cuda"
        return
    embedlab.load("cpu")
    if request.param == "cpu":
        yield "cpu"
        return
    from tests.cuda import emulator

    _native.install_backend("cpu", emulator.library_path(), "embedlab_cuda_backend")
    yield "emulated"
    _native.install_backend("cpu", cache.build(libraries.cpu()), "embedlab_cpu_backend")
