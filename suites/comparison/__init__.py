"""Verdicts on two commits, two torch installs or two stored runs. Importing this needs no torch."""

from importlib import import_module
from typing import Any

# Lazy, because the measuring processes live in this package and should not pay for pandas.
_HOMES = {
    "ComparisonError": "errors",
    "compare_runs": "stored",
    "list_comparisons": "table",
    "read_comparison": "table",
    "summary": "table",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
