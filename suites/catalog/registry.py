"""Suites and implementations register here, each with one decorator."""

import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import torch

from suites.catalog.phases import STANDARD, Phase
from suites.catalog.problem import Expected, Inputs
from suites.model.cases import DTYPE_BYTES, Case, Request
from suites.model.errors import Skipped, Unsupported, UsageError  # noqa: F401  (plug-ins take them from here)
from suites.model.measurement import Role, Row, columns

if TYPE_CHECKING:  # workers need no pandas
    import pandas as pd

    from suites.inputs.survey import Survey
    from suites.results.findings import Finding


@dataclass(frozen=True)
class Implementation:
    """The arguments of `implementation`."""

    name: str
    suite: str
    function: Callable[..., Any]
    phases: Sequence[str] | None
    when: Callable[[Case], bool] | None
    context: Callable[[], AbstractContextManager[Any]]
    setup: bool
    peer: bool
    sparse: bool
    strict: bool
    origin: str
    sum_order: str
    usage: str | None
    family: str
    fused_update: bool

    @property
    def ours(self) -> bool:
        return self.origin == "ours"

    def enters(self, case: Case) -> bool:
        return (self.phases is None or case.phase in self.phases) and (self.when is None or self.when(case))


class Prepared(Protocol):
    """The engine's `Trial`, as far as a suite needs it."""

    impl: Implementation
    inputs: Inputs
    device: torch.device


class Suite(ABC):
    """A family of cases with one kind of input and one reference."""

    name: str
    kind = "op"  # or "study", whose rows end in a finding and stay out of the rankings of ops
    dtypes: Sequence[str] = tuple(DTYPE_BYTES)  # those that --dtype may ask for
    phases: Mapping[str, Phase] = STANDARD
    recorded: "Suite | None" = None  # stands in for it on a recording's calls, where its own inputs cannot
    edges: "Suite | None" = None  # lists its edge cases, and stands in for it on them
    by_name_only = False  # whether it runs only in the survey, and where --suite names it
    many_tables = False  # whether it takes a workload of several tables
    slow_imports: Sequence[str] = ()  # modules that its cases import, which fresh processes can then inherit

    @abstractmethod
    def cases(self, request: Request) -> Iterable[Case]: ...

    @abstractmethod
    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        """Yield one or more batches, the same in every process. They should share their large tensors."""

    @abstractmethod
    def reference(self, inputs: Inputs) -> Sequence[Expected]:
        """What the case's phase must return, one entry per tensor. Called under `no_grad`."""

    def memory_bound(self, request: Request) -> Iterable[Case]:
        """What the gate preset adds to smoke: a few cases that are too large for the caches."""
        return ()

    def surveyed(self, survey: "Survey") -> Iterable[Case]:
        """The survey preset's cases."""
        return ()

    def lookups(self, case: Case) -> int:
        """How many indices one call reads."""
        return case.workload.lookups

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

    def metrics(self, trial: Prepared) -> Row:
        """Further columns for one correct implementation. Called once, after the timing."""
        return {}

    def finding(self, rows: "pd.DataFrame") -> "Finding | str | None":
        """The closing answer of a suite that results/findings.py lacks, from its rows, of any status."""
        return None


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
    phases: Sequence[str] | None = None,
    when: Callable[[Case], bool] | None = None,
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    setup: bool = False,
    peer: bool = False,
    sparse: bool = False,
    strict: bool = False,
    origin: str | None = None,
    sum_order: str = "unstated",
    usage: str | None = None,
    family: str | None = None,
    fused_update: bool = False,
) -> Callable[[F], F]:
    """Enter a function in a suite's races. For an op it takes stock's arguments.

    phases, when  the cases that it enters, by default all; the others get no row
    context       is entered around its calls, off the clock
    setup         the function takes `Inputs` and returns a `Call`, so that set-up stays off the clock
    peer          runs only with --peers, in the full preset, or when --impl names it
    sparse        returns sparse gradients; a case with sparse="coalesced" times their `coalesce` too
    strict        must meet the error bound of float32 accumulation, whatever the storage dtype
    origin        "ours" for our kernels; stock's, a peer's and a plug-in's is set for them
    sum_order     "fixed" promises the same bits everywhere; "atomic" says that they repeat only by luck
    usage         the line of code that selects it
    family        for a sparse variant, the implementation whose forward it shares
    fused_update  in a training step, it updates the tables inside its backward
    """
    if not name or "," in name:
        raise UsageError(f"an implementation needs a name without commas, not {name!r}")
    if sum_order not in ("fixed", "atomic", "unstated"):
        raise UsageError(f"{name}: sum_order must be fixed, atomic or unstated, not {sum_order!r}")
    caller = sys._getframe(1).f_globals.get("__name__", "")
    origin = origin or ("peer" if peer else "stock" if caller.startswith(f"{__package__}.") else "plugin")
    traits = (sparse, strict, origin, sum_order, usage, family or name, fused_update)

    def register(function: F) -> F:
        entries = IMPLEMENTATIONS.setdefault(suite, {})
        if name in entries:
            raise UsageError(f"{suite} already has an implementation named {name!r}")
        entries[name] = Implementation(name, suite, function, phases, when, context, setup, peer, *traits)
        return function

    return register


def load() -> None:
    """Import every built-in suite and implementation: a new module in these packages is found by itself."""
    for name in ("ops", "studies", "peers"):
        package = import_module(f"suites.catalog.{name}")
        for module in pkgutil.iter_modules(package.__path__):
            import_module(f"{package.__name__}.{module.name}")


def suite_of(case: Case) -> Suite:
    suite = SUITES[case.suite]
    if suite.edges and case.workload.edge:
        return suite.edges
    return suite.recorded if suite.recorded and case.workload.call else suite


def row(case: Case, name: str, *parts: object) -> Row:
    """The result row of one implementation on one case. `parts` are values of model/measurement.py."""
    suite, impl = suite_of(case), IMPLEMENTATIONS[case.suite][name]
    role = Role(
        name, suite.kind, impl.origin, impl.sparse, impl.sum_order, impl.usage, impl.family, impl.fused_update
    )
    return {**case.columns(), "lookups": suite.lookups(case), **columns(role, *parts)}
