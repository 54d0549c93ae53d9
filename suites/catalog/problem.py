"""What a suite hands the harness: a batch of inputs, and the result that they must give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from suites.model.cases import Case
from suites.model.measurement import Row

Results = tuple[Tensor, ...]


@dataclass(frozen=True)
class Inputs:
    """One batch. An implementation is called as `function(*args, **kwargs)`."""

    case: Case
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrt: Results = ()  # tensors among the arguments; the harness sets requires_grad
    upstream: Tensor | None = None  # None where the output is a scalar loss
    cotangents: Results = ()
    reset: Callable[[], object] | None = None  # undoes an in-place op before each call, off the clock
    columns: Row = field(default_factory=dict)  # facts about the input, such as distinct_rows
    wall_clock: bool = False  # the work is partly the host's, which a GPU's own clock would miss


@dataclass(frozen=True)
class Call:
    """What an implementation registered with `setup=True` returns for a batch."""

    forward: Callable[[], Tensor]
    wrt: Results | None = None  # its own parameters, in place of the inputs' `wrt`
    finish: Callable[[Results], Results] | None = None  # puts results in stock's layout, off the clock
    rewind: Callable[[], object] | None = (
        None  # restores its state before a check; timed calls go on training
    )


@dataclass(frozen=True)
class Expected:
    """One result in float64. An element may be off by `terms` roundings of `magnitude`."""

    value: Tensor
    magnitude: Tensor | float | None = None  # the sum of the terms' absolute values; None means |value|
    terms: Tensor | int = 0  # 0 demands an exact copy; broadcasts against value, as magnitude does
    rows: Tensor | None = None  # value holds only these ascending rows, and the result's others are zero
    shape: tuple[int, ...] | None = None  # the whole result's shape, where it is not value's
    roundings: int = 0  # times that a term is rounded to the storage dtype, even by a strict implementation
    scale: Tensor | float | None = None  # where it is no plain sum: the size of which 5% is too far off
