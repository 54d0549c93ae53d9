"""Builds and loads the native libraries: the torch bindings, and one kernel library for each device type."""

import ctypes
import functools
import importlib
import os
import platform
import threading
from pathlib import Path

import torch

from embedlab import _forks, _shortcut
from embedlab._build import CSRC, Library, build, cached_path, torch_extension_tools
from embedlab._tools import WAY_OUT
from embedlab.toolchain import BuildError, untested_torch

_lock = threading.RLock()  # held for a whole load, builds included
# Held while importing, opening a library or changing torch's dispatcher. A child forked in the middle
# of those would inherit their locks and their half-done work, so a fork waits for this one.
registering = threading.RLock()
_loaded: set[str] = set()


def _renew_locks() -> None:
    """A forked child has the locks, but not the threads that would release them."""
    global _lock, registering
    _lock, registering = threading.RLock(), threading.RLock()


os.register_at_fork(
    before=lambda: registering.acquire(),
    after_in_parent=lambda: registering.release(),
    after_in_child=_renew_locks,
)


def bindings_library() -> Library:
    return Library(
        "bindings",
        "the torch bindings",
        sorted((CSRC / "torch").glob("*.cpp")),
        cxx_flags=["-O2"],
        link_flags=["-ltorch_cpu", "-ltorch_python"],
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
            with registering:
                library = importlib.import_module("embedlab._build_cuda").library()
            install_backend("cuda", _built(library), "embedlab_cuda_backend")
        elif device_type == "meta":
            bindings()
            _loaded.add("meta")
        else:
            raise NotImplementedError(
                f"embedlab has kernels for 'cpu' and 'cuda', not for {device_type!r}. {WAY_OUT}"
            )


# What torch.compiler.assume_constant_result does, without its slow import: torch.compile then runs `load`
# while it traces, and leaves it out of the graph.
load._dynamo_marked_constant = True  # type: ignore[attr-defined]


def load_for(tensor: torch.Tensor) -> None:
    load("cpu" if tensor.is_cpu else tensor.device.type)


def install_backend(device_type: str, library: Path, symbol: str) -> None:
    """Send tensors of `device_type` to the Backend that `symbol` returns."""
    bindings().embedlab_install_backend(ctypes.c_bool(device_type == "cuda"), open_library(library)[symbol])
    _loaded.add(device_type)


@functools.cache
def bindings() -> ctypes.CDLL:
    path = _built(bindings_library())
    with registering:
        handle = open_library(path)
        handle.embedlab_set_up(_load_on_demand, _forks.LIMIT_OPENMP)
        vars(torch.ops.embedlab).pop("__getattr__", None)
        # Both register rules for ops that exist only now.
        importlib.import_module("embedlab._fake")
        importlib.import_module("embedlab._vmap")
        _shortcut.install(handle)
    return handle


def _built(library: Library) -> Path:
    if library.uses_torch and not cached_path(library).exists():
        with registering:  # the build would import it, where a fork does not wait
            torch_extension_tools()
    return build(library)


@ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_void_p, ctypes.c_int64)
def _load_on_demand(cuda: bool, failure: int, capacity: int) -> None:
    """The bindings call this when a stock op or a loaded program meets a device that has no kernels yet."""
    try:
        load("cuda" if cuda else "cpu")
    except Exception as error:  # it cannot cross into C++, which raises the text instead
        text = str(error).encode("ascii", "backslashreplace")[: capacity - 1] + b"\0"
        ctypes.memmove(failure, text, len(text))


def _define_ops(name: str) -> None:
    """Lets a saved program name `torch.ops.embedlab.pool` before any call, while importing builds nothing."""
    if not name.startswith("_"):
        bindings()
    raise AttributeError(name)  # torch's own lookup comes next


vars(torch.ops.embedlab)["__getattr__"] = _define_ops


def open_library(path: Path) -> ctypes.CDLL:
    try:
        with registering:
            return ctypes.CDLL(str(path))
    except OSError as error:
        fix = ("undefined symbol" in str(error) and untested_torch()) or f"Delete {path} to rebuild it."
        raise BuildError(f"cannot load a built library ({error}). {fix}") from error
