"""Loads the native libraries: the torch bindings, their shortcut, and the kernels for each device type."""

import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from embedlab import _forks
from embedlab.build import cuda, libraries, prebuilt
from embedlab.build.cache import build, cached_path, has_failed, torch_extension_tools
from embedlab.build.toolchain import BuildError, untested_torch

WAY_OUT = "Use stock's ops under embedlab.enable() instead; embedlab.revert(model) undoes convert."
shortcuts: dict[str, Callable[..., Any]] = {}  # by op, from its first call on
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


def load(device_type: str = "cpu") -> None:
    """Load the kernels for `device_type`, "cpu" or "cuda", building them if need be, as the ops do."""
    if device_type in _loaded:
        return
    if device_type not in ("cpu", "cuda", "meta"):
        raise NotImplementedError(
            f"embedlab has kernels for 'cpu' and 'cuda', not for {device_type!r}. {WAY_OUT}"
        )
    with _lock:
        if device_type not in _loaded and device_type != "meta":
            install_backend(device_type, locate(device_type), f"embedlab_{device_type}_backend")
        bindings()
        _shortcut_maker()
        _loaded.add(device_type)


def prepare(op: str, device_type: str) -> None:
    load(device_type)
    if op not in shortcuts and (make := _shortcut_maker()) and (shortcut := make(f"embedlab::{op}".encode())):
        shortcuts[op] = shortcut


# What torch.compiler.assume_constant_result does, without its slow import: torch.compile then runs these
# while it traces, and leaves them out of the graph.
load._dynamo_marked_constant = prepare._dynamo_marked_constant = True  # type: ignore[attr-defined]


def locate(name: str) -> Path:
    """The wheel's library of this name if it can run here, or else one that is built into the cache."""
    unfit = ""
    if prebuilt.FOLDER.exists():
        try:
            with registering:
                ctypes.CDLL(str(path := prebuilt.path(name)))
            return path
        except BuildError as reason:
            unfit = f"{reason} "
        except OSError as reason:  # it may need a newer C++ runtime
            unfit = f"The wheel's library does not load here ({reason}). "
    try:
        library = cuda.library() if name == "cuda" else getattr(libraries, name)()
        if name == "shortcut" and has_failed(library):  # every process would spend seconds failing again
            raise BuildError("its build has failed before")
        if library.uses_torch and not cached_path(library).exists():
            with registering:  # the build would import it, where a fork does not wait
                torch_extension_tools()
        return build(library)
    except BuildError as error:
        raise BuildError(f"{unfit}{error}") from error.__cause__


def install_backend(device_type: str, library: Path, symbol: str) -> None:
    """Send tensors of `device_type` to the Backend that `symbol` returns."""
    bindings().embedlab_install_backend(ctypes.c_bool(device_type == "cuda"), open_library(library)[symbol])
    _loaded.add(device_type)


@functools.cache
def bindings() -> ctypes.CDLL:
    path = locate("bindings")
    with registering:
        handle = open_library(path)
        handle.embedlab_set_up(_load_on_demand, _forks.LIMIT_OPENMP)
        vars(torch.ops.embedlab).pop("__getattr__", None)
        # Both register rules for ops that exist only now.
        importlib.import_module("embedlab.compiler.fake")
        importlib.import_module("embedlab.compiler.vmap")
    return handle


@functools.cache
def _shortcut_maker() -> Callable[[bytes], Any] | None:
    """None on a torch where csrc/python/shortcut.cpp does not build or load. Calls then use torch.ops."""
    with suppress(BuildError):
        library = open_library(locate("shortcut"))
        return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p)(("embedlab_shortcut", library))
    return None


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
