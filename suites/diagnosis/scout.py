"""How far a script can be run past its first steps, without reaching anything that they did not do.

A fast step must be timed for many steps, or it escapes rare costs such as a full garbage collection. But
later steps may evaluate, save or upload. So one untimed run goes ahead, notes every call of the first steps,
and is halted before the first other one. Timed runs then stay within the steps that it finished.
"""

import builtins
import math
import sys
import time
from contextlib import suppress
from io import TextIOWrapper
from types import FrameType
from typing import Any

from torch import Tensor, nn

from suites.diagnosis.script import Running
from suites.diagnosis.worker import Start

_LONGEST_S = 10
# What a plain end of an epoch calls. All that these call in turn is allowed too.
_HARMLESS_PACKAGES = tuple(
    f"{name}."
    for name in (
        *("torch.utils.data", "torch.autograd.profiler", "torch.optim", "torch._tensor", "embedlab"),
        *("tqdm", "logging", "warnings", "weakref", "_weakrefset", "multiprocessing.util"),
    )
)
_HARMLESS_MODULES = (builtins, math, time)
_HARMLESS_TYPES = (Tensor, str, int, float, list, tuple, set, dict, TextIOWrapper)


def scout(known: int, wanted: int, start: Start) -> list[int]:
    """In a worker. For each step finished, the number of elements that the script's modules were given."""
    script = start()
    assert isinstance(script, Running)
    calls, sizes = _Calls(script, known), [0]

    def measure(_: nn.Module, inputs: tuple[Any, ...]) -> None:
        sizes[-1] += sum(given.numel() for given in inputs if isinstance(given, Tensor))

    nn.modules.module.register_module_forward_pre_hook(measure)
    with script.context():
        sys.setprofile(calls.watch)
        for _ in range(known):
            script.run()
            sizes.append(0)
        deadline = time.perf_counter() + _LONGEST_S
        with suppress(Exception):  # it was halted, or has ended
            # A profiler of the script's own would have taken our place.
            while (
                script.taken < wanted and time.perf_counter() < deadline and sys.getprofile() == calls.watch
            ):
                script.run()
                sizes.append(0)
        sys.setprofile(None)
    return sizes[:-1]


class _Calls:
    """A call is familiar if the same function was called from the same place."""

    def __init__(self, script: Running, known: int) -> None:
        self._script, self._known = script, known
        self._familiar: set[tuple[object, ...]] = set()
        self._harmless: FrameType | None = None  # the unfamiliar call that is in progress

    def watch(self, frame: FrameType, event: str, function: Any) -> None:
        if self._harmless:
            if event == "return" and frame is self._harmless:
                self._harmless = None
            return
        if event == "call" and (caller := frame.f_back):
            call: tuple[object, ...] = (id(caller.f_code), caller.f_lasti, id(frame.f_code))
        elif event == "c_call":
            call = (id(frame.f_code), frame.f_lasti, function.__name__)
        else:
            return
        if call in self._familiar or not self._script.is_running:
            return
        if self._script.taken < self._known:
            self._familiar.add(call)
        elif _runs_harmless_code(frame):
            self._harmless = frame if event == "call" else None  # or else it calls compiled code
        elif event == "call" or not _is_harmless(function):
            sys.setprofile(None)
            self._script.halt(RuntimeError("the script has reached something new"))


def _runs_harmless_code(frame: FrameType) -> bool:
    if frame.f_code.co_name == "__del__":  # the collector may run it in any step
        return True
    return f"{frame.f_globals.get('__name__')}.".startswith(_HARMLESS_PACKAGES)


def _is_harmless(compiled: Any) -> bool:
    """Such as `print`, `list.append` or `Tensor.item`."""
    owner = compiled.__self__
    if any(owner is module for module in _HARMLESS_MODULES):
        return compiled not in (input, breakpoint)  # which would wait for ever
    return isinstance(owner, _HARMLESS_TYPES)
