"""Suites and implementations register here, each with one decorator."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from suites.cases import DTYPE_BYTES, PHASES, Case, Request
from suites.errors import UsageError
from suites.store.schema import Row

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from suites.problem import Expected, Inputs
    from suites.trial import Trial


class Unsupported(Exception):
    """Raised by an implementation that cannot do a case. NotImplementedError means the same."""


class Skipped(Exception):
    """Raised by an implementation or a suite that cannot run on this machine."""


class Suite(ABC):
    """A family of cases with one kind of input and one reference."""

    name: str
    dtypes: Sequence[str] = tuple(DTYPE_BYTES)  # those that --dtype may ask for

    @abstractmethod
    def cases(self, request: Request) -> Iterable[Case]: ...

    @abstractmethod
    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        """Yield one or more batches, the same in every process. They should share their large tensors."""

    @abstractmethod
    def reference(self, inputs: Inputs) -> Sequence[Expected]:
        """What the case's phase must return, one entry per tensor. Called under `no_grad`."""

    def traffic(self, inputs: Inputs) -> tuple[int, int] | None:
        """The bytes that must be read, and written. They give the floor."""
        return None

    def footprint(self, case: Case) -> int:
        """The bytes that the case needs at least. One that cannot fit is refused before it allocates."""
        load = case.workload
        return (load.rows + load.lookups) * load.dim * DTYPE_BYTES[case.dtype]

    def host_footprint(self, case: Case) -> int:
        """The part of the footprint that stays on the host when a GPU runs the case."""
        return 0

    def metrics(self, trial: Trial) -> Row:
        """Further columns for one correct implementation. Called once, after the timing."""
        return {}

    def finding(self, rows: pd.DataFrame) -> str | None:
        """A closing sentence from this suite's rows, of any status. Filters may have left few."""
        return None


def is_ours(impl: str) -> bool:
    return impl.split("-")[0] == "embedlab"


@dataclass(frozen=True)
class Implementation:
    name: str
    suite: str
    function: Callable[..., Any]
    phases: Sequence[str]
    when: Callable[[Case], bool] | None
    context: Callable[[], AbstractContextManager[Any]]
    setup: bool
    peer: bool
    sparse: bool
    strict: bool

    @property
    def ours(self) -> bool:
        return is_ours(self.name)

    def races(self, case: Case) -> bool:
        return case.phase in self.phases and (self.when is None or self.when(case))


SUITES: dict[str, Suite] = {}
IMPLEMENTATIONS: dict[str, dict[str, Implementation]] = {}  # by suite, then name

S = TypeVar("S", bound=type[Suite])
F = TypeVar("F", bound=Callable[..., Any])


def suite(name: str) -> Callable[[S], S]:
    """Register a subclass of `Suite`."""

    def register(cls: S) -> S:
        if name in SUITES:
            raise UsageError(f"there is already a suite named {name!r}")
        cls.name = name
        SUITES[name] = cls()
        return cls

    return register


def implementation(
    name: str,
    suite: str,
    *,
    phases: Sequence[str] = PHASES,
    when: Callable[[Case], bool] | None = None,
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    setup: bool = False,
    peer: bool = False,
    sparse: bool = False,
    strict: bool = False,
) -> Callable[[F], F]:
    """Enter a function in a suite's races. For the three ops it takes stock's arguments.

    phases, when  the cases that it enters; the others get no row
    context       is entered around its calls, off the clock
    setup         the function takes `Inputs` and returns a `Call`, so that set-up stays off the clock
    peer          runs only with --peers, in the full preset, or when --impl names it
    sparse        returns sparse gradients; a case with sparse="coalesced" times their `coalesce` too
    strict        must meet the error bound of float32 accumulation, whatever the storage dtype
    """
    if not name or "," in name:
        raise UsageError(f"an implementation needs a name without commas, not {name!r}")
    if unknown := set(phases) - set(PHASES):
        raise UsageError(f"{name}: phases must be among {', '.join(PHASES)}, not {sorted(unknown)}")

    def register(function: F) -> F:
        entries = IMPLEMENTATIONS.setdefault(suite, {})
        if name in entries:
            raise UsageError(f"{suite} already has an implementation named {name!r}")
        entries[name] = Implementation(
            name, suite, function, phases, when, context, setup, peer, sparse, strict
        )
        return function

    return register


def load() -> None:
    """Import every built-in suite and implementation: a new module in these packages is found by itself."""
    for name in ("suites.ops", "suites.studies", "suites.peers"):
        if find_spec(name):
            for module in pkgutil.iter_modules(getattr(import_module(name), "__path__", [])):
                import_module(f"{name}.{module.name}")
