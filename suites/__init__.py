"""The benchmark suites. Names load on first use, so that reading results never imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from suites.model.errors import Unsupported

__all__ = ["Unsupported", "diagnose", "implementation", "profiling", "race", "record", "store", "traces"]

_MODULES = ("profiling", "store", "traces")
_FUNCTIONS = {  # each with its module
    "diagnose": "suites.diagnosis.session",
    "implementation": "suites.catalog.registry",
    "race": "suites.runner.race",
    "record": "suites.inputs.traces.recording",
}

if TYPE_CHECKING:
    from suites import profiling, store, traces
    from suites.catalog.registry import implementation
    from suites.diagnosis.session import diagnose
    from suites.inputs.traces.recording import record
    from suites.runner.race import race
else:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"suites.{name}")
        if name in _FUNCTIONS:
            return getattr(import_module(_FUNCTIONS[name]), name)
        raise AttributeError(f"module 'suites' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
