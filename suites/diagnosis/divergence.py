"""Where two runs first part: each op of a step is hashed in both, along with the place that called it."""

from collections.abc import Container, Sequence
from contextlib import nullcontext
from itertools import count, zip_longest
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from suites.diagnosis import lookups
from suites.diagnosis.fingerprint import digest, uncompiled
from suites.diagnosis.subject import Subject
from suites.diagnosis.worker import Start
from suites.inputs import watching
from suites.results.diagnoses import Divergence

# These leave some of the integers for their backward unwritten.
_WITH_SPARE_INTEGERS = ("embedding_bag", "attention")
_UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
_FROM_PYTHON = torch.ops.aten.lift_fresh.default  # torch.tensor() and from_numpy(), though it is a view


class Place(NamedTuple):
    module: str | None
    line: str | None
    backward: bool = False  # the op belongs to the backward of what was called there


class Call(NamedTuple):
    step: int
    op: str
    is_lookup: bool
    inputs: str
    outputs: str
    place: Place
    reads: set[int]  # the numbers of storages
    writes: set[int]
    matters: bool = False  # what it writes reaches the model, unlike a logged loss or clock


def trace(steps: int, traced: Container[int], start: Start) -> list[Call]:
    """In a worker: the calls of the `traced` among so many steps."""
    subject = start()
    log = _Log(subject)
    for step in range(1, steps + 1):
        with subject.context(), log if step in traced else nullcontext():
            subject.run()
    needed, calls = log.storages([*subject.model.parameters(), *subject.model.buffers()]), []
    for call in reversed(log.calls):
        if matters := not needed.isdisjoint(call.writes):
            needed |= call.reads
        calls.append(call._replace(matters=matters))
    return calls[::-1]


def first_difference(first: Sequence[Call], second: Sequence[Call]) -> Divergence | None:
    """Among the calls that matter or, if those agree, among all."""
    return _first(*([call for call in calls if call.matters] for calls in (first, second))) or _first(
        first, second
    )


def _first(first: Sequence[Call], second: Sequence[Call]) -> Divergence | None:
    """The first call with other results. It is to blame only if it had the same inputs."""
    for one, other in zip_longest(first, second):
        if one and other and (one.op, one.outputs) == (other.op, other.outputs):
            continue
        call = one or other
        blamed = one and other and (one.op, one.inputs) == (other.op, other.inputs)
        return Divergence(call.op, call.is_lookup, call.step, other_inputs=not blamed, **call.place._asdict())
    return None


def _digest(values: Any, floats_only: bool) -> str:
    """Python's numbers count too, so that an op is not blamed for a factor that it was given."""
    leaves = tree_leaves(values)
    return digest(
        [v for v in leaves if not floats_only or not isinstance(v, Tensor) or v.is_floating_point()]
    )


class _Log(TorchDispatchMode):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._subject = subject
        self._names = {module: name for name, module in subject.model.named_modules()}
        self._forwards: dict[int, Place] = {}  # by the sequence number of autograd's node
        # Addresses are used again, so they cannot stand for the storages.
        self._numbers, self._count = WeakKeyDictionary[torch.UntypedStorage, int](), count()

    def storages(self, values: Any) -> set[int]:
        tensors = (v._values() if v.is_sparse else v for v in tree_leaves(values) if isinstance(v, Tensor))
        held = (tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor))
        return {self._numbers.setdefault(storage, next(self._count)) for storage in held}

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs, name, place = kwargs or {}, func.name(), self._place()
        if func.overloadpacket.__name__ in _UNINITIALISED:  # what a step never fills must not count
            return func(*args, **kwargs).zero_()
        if (func.is_view and func is not _FROM_PYTHON) or func.namespace == "profiler":
            return func(*args, **kwargs)
        spare = any(part in name for part in _WITH_SPARE_INTEGERS)
        inputs = _digest((args, kwargs), floats_only=spare and "backward" in name)
        adds_sparse = "add" in name and any(isinstance(a, Tensor) and a.is_sparse for a in args)
        result = func(*args, **kwargs)
        if "copy" in name and torch.cuda.is_initialized():  # one to the host may not have arrived
            torch.cuda.synchronize()
        written = args[:1] if result is None else result
        outputs = _digest(written, floats_only=spare)
        flow = self.storages((args, kwargs)), self.storages(written)
        op = "torch.tensor" if func is _FROM_PYTHON else name + " of a sparse gradient" * adds_sparse
        is_lookup = adds_sparse or lookups.is_lookup(func)
        self.calls.append(Call(self._subject.taken + 1, op, is_lookup, inputs, outputs, place, *flow))
        self._subject.beat()
        return result

    def _place(self) -> Place:
        frames = list(watching.callers())
        running = watching.running_modules(frames, self._names)
        node = torch._C._current_autograd_node()
        # Activation checkpointing runs modules again within a backward.
        if node and not running and (forward := self._forwards.get(node._sequence_nr())):
            return forward._replace(backward=True)
        place = Place(self._label(running[0]) if running else None, watching.lines_of(frames) or None)
        # An op's node is made before the op reaches this mode. An op without one finds an older number.
        self._forwards.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place

    def _label(self, module: nn.Module) -> str:
        kind = type(module).__name__
        return f"{name} ({kind})" if (name := uncompiled(self._names.get(module, ""))) else kind
