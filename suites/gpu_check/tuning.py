"""Builds the CUDA kernels, and sets the choices in csrc/cuda/tuning.h."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import embedlab
from embedlab import _native
from embedlab.build import cache, cuda, libraries

BATCHES = (4, 12)  # other values of EMBEDLAB_BATCH, each a build of its own


def library(batch: int | None = None) -> cache.Library:
    usual = cuda.library()
    return replace(usual, nvcc_flags=[*usual.nvcc_flags, f"-DEMBEDLAB_BATCH={batch}"]) if batch else usual


def build_all(batches: Sequence[int]) -> None:
    """Side by side, since a GPU's host has many cores and the time is limited."""
    wanted = [library(), libraries.bindings(), libraries.shortcut(), libraries.cpu(), *map(library, batches)]
    cache.torch_extension_tools()  # threads must not race to import it
    with ThreadPoolExecutor(len(wanted)) as pool:
        list(pool.map(cache.build, wanted))
    embedlab.load("cuda")


@functools.cache
def _path(batch: int | None = None) -> Path:
    return cache.build(library(batch))


@contextmanager
def tuned(knob: str, value: int) -> Iterator[None]:
    """Within it, the CUDA kernels run with this value of a knob in tuning.h, or of "batch"."""
    if knob == "batch":
        _native.install_backend("cuda", _path(value), "embedlab_cuda_backend")
        try:
            yield
        finally:
            _native.install_backend("cuda", _path(), "embedlab_cuda_backend")
        return
    tune = _native.open_library(_path()).embedlab_cuda_tune
    tune.argtypes, tune.restype = (ctypes.c_char_p, ctypes.c_int64), ctypes.c_int64
    if (previous := tune(knob.encode(), value)) < 0:
        raise ValueError(f"tuning.h does not allow {knob}={value}")
    try:
        yield
    finally:
        tune(knob.encode(), previous)
