"""The short names of the public interface, and every path that a release documented."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_MODULES = {  # within suites; a package's modules follow it
    **{name: f"model.{name}" for name in ("cases", "errors")},
    **{name: f"inputs.{name}" for name in ("seeded", "traces", "workloads")},
    **{name: f"catalog.{name}" for name in ("ops", "peers", "plugins", "problem", "registry", "studies")},
    "measure": "engine",
    "profiling": "results.profiles",
    "store": "results",
    "studies.findings": "results.findings",
    "trial": "engine.trial",
}
_NAMES = {
    "suites.Unsupported": "model.errors:Unsupported",
    "suites.diagnose": "diagnosis.session:diagnose",
    "suites.race": "runner.race:race",
    "suites.implementation": "catalog.registry:implementation",
    "suites.record": "inputs.traces.recording:record",
    "suites.inputs.traces.add_arguments": "cli.arguments:add_trace_arguments",
    "suites.inputs.traces.from_arguments": "cli.arguments:trace_source",
    "suites.model.cases.Trace": "model.cases:Lookups",
    **{
        f"suites.results.schema.{name}": f"results:{name}"
        for name in ("BASELINE", "FAILURES", "STATUSES", "Row")
    },
    "suites.results.profiles.profile": "engine.profiler:profile",
    "suites.comparison.ComparisonError": "model.errors:ComparisonError",
    "suites.comparison.compare_runs": "results.unpaired:compare_runs",
    **{
        f"suites.comparison.{name}": f"results.comparisons:{name}"
        for name in ("list_comparisons", "read_comparison", "summary")
    },
}


def lazy_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has aliases."""

    def get(name: str) -> Any:
        if module == "suites" and name in _MODULES:
            return import_module(f"suites.{name}")
        if f"{module}.{name}" not in _NAMES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, name = _NAMES[f"{module}.{name}"].partition(":")
        return getattr(import_module(f"suites.{home}"), name)

    return get


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:  # type: ignore[override]
        for old in sorted(_MODULES, key=len, reverse=True):
            if f"{name}.".startswith(f"suites.{old}."):
                new = name.replace(f"suites.{old}", f"suites.{_MODULES[old]}", 1)
                return ModuleSpec(name, self, loader_state=new) if find_spec(new) else None
        return None

    def exec_module(self, module: ModuleType) -> None:
        # The very same module, so that there is one registry whichever name imports it.
        real = sys.modules[module.__name__] = import_module(module.__spec__.loader_state)  # type: ignore[union-attr]
        vars(real).setdefault("__getattr__", lazy_names(real.__name__))


def install() -> None:
    sys.meta_path.insert(0, _Aliases())
