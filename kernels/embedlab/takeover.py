"""Puts our kernels under stock's own ops, so that a model needs no change. See csrc/torch/takeover.h."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from embedlab import _native
from embedlab.compiler import hooks

_Report = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64)
_depth = 0  # calls of enable() that no disable() has answered


@dataclass
class Calls:
    """How many calls of one op each side served."""

    ours: int = 0
    stock: int = 0
    reasons: dict[str, int] = field(default_factory=dict)  # stock's calls, by why it got them
    inductor: int = 0  # calls in compiled code that need no fixed order


def enable() -> None:
    """Run stock's lookups, and their backwards, on embedlab's kernels in every thread of this process.

    It holds inside torch.compile too. Calls nest: stock returns when each has had its `disable()`. A device's
    kernels are built at its first lookup, unless `embedlab.load` came before.
    """
    global _depth
    _native.bindings()  # a build must not hold up a fork, as the lock below would
    with _native.registering:
        unguarded = hooks.install()
        _switch(True)
        _depth += 1
    if unguarded:  # outside the lock, which a thread that is compiling may be waiting for
        torch._dynamo.reset_code_caches()


def disable() -> None:
    """Undo one `enable()`. With none to undo, it does nothing."""
    global _depth
    with _native.registering:
        if _depth == 1:
            _switch(False)
        _depth = max(_depth - 1, 0)


def _switch(on: bool) -> None:
    switch = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_bool)(("embedlab_switch", _native.bindings()))
    if failure := switch(on):
        raise RuntimeError(
            f"embedlab cannot serve the lookups of torch {torch.__version__}: {failure.decode()}"
        )
    hooks.enabled = on


def depth() -> int:
    """How many calls of `enable()` are in force."""
    return _depth


@contextmanager
def enabled() -> Iterator[None]:
    """`enable()` for the length of a `with` block, or of a decorated function."""
    enable()
    try:
        yield
    finally:
        disable()


def coverage(*, reset: bool = False) -> dict[str, Calls]:
    """The calls that each op has completed under `enable()`. With `reset`, counting then starts again."""
    counts: dict[str, Calls] = {}

    def report(op: bytes, reason: bytes, count: int) -> None:
        calls = counts.setdefault(op.decode(), Calls())
        if why := reason.decode():
            calls.stock += count
            calls.reasons[why] = calls.reasons.get(why, 0) + count
        else:
            calls.ours += count

    if _native.bindings.cache_info().currsize:  # or else nothing can have been counted, so build nothing
        with _native.registering:  # another thread's first enable() may be listing the ops
            _native.bindings().embedlab_coverage(_Report(report), ctypes.c_bool(reset))
    for label, count in hooks.left_to_inductor.copy().items():
        if count:
            counts.setdefault(label, Calls()).inductor = count
        if reset:
            hooks.left_to_inductor[label] -= count
    return counts
