"""Builds and loads the native libraries: the torch bindings, and one kernel library for each device type."""

import ctypes
import functools
import importlib
import platform
import threading
from pathlib import Path

from embedlab._build import CSRC, Library, build
from embedlab.toolchain import BuildError

_lock = threading.RLock()
_loaded: set[str] = set()


def bindings_library() -> Library:
    return Library(
        "bindings",
        "the torch bindings",
        sorted((CSRC / "torch").glob("*.cpp")),
        cxx_flags=["-O2"],
        link_flags=["-ltorch_cpu"],
        uses_torch=True,
    )


def cpu_library() -> Library:
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    sources = sorted((CSRC / "cpu").glob("*.cpp"))
    flags = ["-O2", native, "-fno-math-errno", "-fno-strict-aliasing", "-Wno-psabi"]
    return Library("cpu", "the CPU kernels", sources, cxx_flags=flags)


def load(device_type: str = "cpu") -> None:
    """Load the kernels for "cpu" or "cuda", building them if need be. The ops call this themselves."""
    if device_type in _loaded:
        return
    with _lock:
        if device_type in _loaded:
            return
        if device_type == "cpu":
            install_backend("cpu", build(cpu_library()), "embedlab_cpu_backend")
        elif device_type == "cuda":
            from embedlab import _build_cuda

            install_backend("cuda", build(_build_cuda.library()), "embedlab_cuda_backend")
        elif device_type == "meta":
            bindings()
            _loaded.add("meta")
        else:
            raise NotImplementedError(f"embedlab has kernels for 'cpu' and 'cuda', not for {device_type!r}")


# What torch.compiler.assume_constant_result does, without its slow import: torch.compile then runs `load`
# while it traces, and leaves it out of the graph.
load._dynamo_marked_constant = True  # type: ignore[attr-defined]


def install_backend(device_type: str, library: Path, symbol: str) -> None:
    """Send tensors of `device_type` to the Backend that `symbol` returns."""
    bindings().embedlab_install_backend(ctypes.c_bool(device_type == "cuda"), open_library(library)[symbol])
    _loaded.add(device_type)


@functools.cache
def bindings() -> ctypes.CDLL:
    handle = open_library(build(bindings_library()))
    # Both register rules for ops that exist only now.
    importlib.import_module("embedlab._fake")
    importlib.import_module("embedlab._vmap")
    return handle


def open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"cannot load a built library ({error}). Delete {path} to rebuild it.") from error
