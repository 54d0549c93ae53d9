"""Where two runs from one seed first part: the first op that gives other bits for the same inputs."""

import os
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from suites.diagnosis import lookups
from suites.diagnosis.fingerprint import digest
from suites.results.diagnoses import OUTSIDE, UNSEEN, Divergence

# These leave some of the integers for their backward unwritten.
_WITH_SPARE_INTEGERS = ("embedding_bag", "attention")


class _Call(NamedTuple):
    op: str
    is_lookup: bool
    inputs: str
    outputs: str


def find(prepare: Callable[[], Callable[[], object]]) -> Divergence:
    """`prepare` builds the model afresh, and returns its steps."""
    first, second = (_logged(prepare()) for _ in range(2))
    for one, other in zip_longest(first, second):
        if not one or not other or one.op != other.op:
            break
        if one.inputs == other.inputs and one.outputs != other.outputs:
            return Divergence(one.op, one.is_lookup)
    # Inputs are left out, because dropout and its like fill a tensor that was never initialised.
    same = [(call.op, call.outputs) for call in first] == [(call.op, call.outputs) for call in second]
    return UNSEEN if same else OUTSIDE


def runs_compiled_code(step: Callable[[], object]) -> bool:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports every start and stop
    with torch.autograd.profiler.profile() as profile:
        step()
    return any(event.key.startswith("Torch-Compiled Region") for event in profile.key_averages())


def _logged(run: Callable[[], object]) -> list[_Call]:
    with torch.compiler.set_stance("force_eager"), _Log() as log:
        run()
    return log.calls


def _digest(values: Any, floats_only: bool) -> str:
    """Python's numbers count too, so that an op is not blamed for a factor that it was given."""
    leaves = tree_leaves(values)
    return digest(
        [v for v in leaves if not floats_only or not isinstance(v, Tensor) or v.is_floating_point()]
    )


class _Log(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name = kwargs or {}, func.name()
        if func.is_view or "empty" in name:
            return func(*args, **kwargs)
        spare = any(part in name for part in _WITH_SPARE_INTEGERS)
        inputs = _digest((args, kwargs), floats_only=spare and "backward" in name)
        adds_sparse = "add" in name and any(isinstance(a, Tensor) and a.is_sparse for a in args)
        result = func(*args, **kwargs)
        outputs = _digest(args[:1] if result is None else result, floats_only=spare)
        is_lookup = adds_sparse or lookups.is_lookup(func)
        self.calls.append(
            _Call(f"{name} of a sparse gradient" if adds_sparse else name, is_lookup, inputs, outputs)
        )
        return result
