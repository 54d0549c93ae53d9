"""The benchmark suites. Names load on first use, so that reading results never imports torch."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Unsupported": "suites.registry",
    "implementation": "suites.registry",
    "record": "suites.traces.recording",
}
__all__ = ["Unsupported", "implementation", "record"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'suites' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
