"""Builds the CUDA kernel source for the CPU, where it runs on fibers (emulation/scheduler.cpp)."""

from contextlib import contextmanager
from pathlib import Path

from embedlab import _native
from embedlab.build import libraries
from embedlab.build.cache import CSRC, Library, build

EMULATION = Path(__file__).resolve().parent / "emulation"
# The kernels read elements through wider words, and the fibers switch stacks behind the compiler's back.
FLAGS = ("-fno-strict-aliasing", "-fcf-protection=none", "-Wno-unknown-pragmas", "-Wno-psabi")


def library(name, flags, link_flags=(), kernels=CSRC / "cuda"):
    return Library(
        name,
        f"the CUDA kernels for the CPU ({name})",
        [kernels / "backend.cu", *sorted(EMULATION.glob("*.cpp"))],
        cxx_flags=[*FLAGS, *flags],
        link_flags=link_flags,
        include_dirs=[EMULATION, kernels],
    )


def library_path() -> Path:
    """A library that exports `embedlab_cuda_backend` for CPU tensors. A device assert is a RuntimeError."""
    return build(library("emulated", ["-O1"]))


@contextmanager
def serving():
    """Within it, our ops run the emulated kernels on CPU tensors."""
    _native.load("cpu")
    _native.install_backend("cpu", library_path(), "embedlab_cuda_backend")
    try:
        yield
    finally:
        _native.install_backend("cpu", build(libraries.cpu()), "embedlab_cpu_backend")
