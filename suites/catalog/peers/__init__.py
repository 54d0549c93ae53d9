"""Other libraries' kernels, raced with --peers: one module each."""

from collections.abc import Collection
from functools import partial
from importlib import import_module
from types import ModuleType

import torch

from suites.catalog.ops.base import is_dense
from suites.catalog.registry import Skipped, Unsupported, implementation
from suites.model.cases import Case

# The sparse cases ask about sparse gradients, which no peer returns.
enter = partial(implementation, when=is_dense, setup=True, peer=True)


def require(module: str, package: str) -> ModuleType:
    try:
        return import_module(module)
    except Exception as error:  # a build for another torch fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]:
            raise Skipped(f"not installed: pip install {package}") from error
        raise Skipped(f"{package} does not load with torch {torch.__version__}: {error}") from error


def refuse_extras(peer: str, case: Case, options: Collection[str]) -> None:
    """Refuse a double backward, and the first of the `options` that the peer lacks."""
    if case.phase == "double_backward":
        raise Unsupported(f"{peer} has no double backward")
    for option in options:
        raise Unsupported(f"{peer} has no {option}")
