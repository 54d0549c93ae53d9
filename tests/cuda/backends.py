"""Selects the CUDA kernels, on a GPU or emulated, and sets their tuning."""

import ctypes
from contextlib import contextmanager
from dataclasses import replace

import embedlab
from embedlab import _build, _build_cuda, _native
from tests.cuda import emulator


def cuda_path(batch=None):
    library = _build_cuda.library()
    if batch:
        library = replace(library, nvcc_flags=[*library.nvcc_flags, f"-DEMBEDLAB_BATCH={batch}"])
    return _build.build(library)


class Kernels:
    def __init__(self, device, path):
        self.device = device
        self._tune = _native.open_library(path).embedlab_cuda_tune
        self._tune.argtypes, self._tune.restype = (ctypes.c_char_p, ctypes.c_int64), ctypes.c_int64

    @contextmanager
    def tuned(self, name, value):
        """Yields the value that the knob had."""
        if (previous := self._tune(name.encode(), value)) < 0:
            raise ValueError(f"tuning.h does not allow {name}={value}")
        try:
            yield previous
        finally:
            self._tune(name.encode(), previous)


@contextmanager
def using(target, batch=None):
    """Within it, "cuda" or "emulated" kernels serve tensors on the yielded object's `device`."""
    device = "cuda" if target == "cuda" else "cpu"
    embedlab.load(device)
    path = cuda_path(batch) if target == "cuda" else emulator.library_path()
    _native.install_backend(device, path, "embedlab_cuda_backend")
    try:
        yield Kernels(device, path)
    finally:
        usual = cuda_path() if target == "cuda" else _build.build(_native.cpu_library())
        _native.install_backend(device, usual, f"embedlab_{device}_backend")
