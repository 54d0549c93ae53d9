"""Makes torch.compile follow embedlab.enable(), without importing Inductor before the user's code does."""

import functools
import importlib
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import torch

_COMPILER = "torch._inductor.compile_fx"

_installed = False
enabled = False  # Dynamo guards each compiled function on this
# By op, the calls that compiled graphs have made in Inductor's own code.
left_to_inductor: Counter[str] = Counter()


def install() -> bool:
    """Returns whether Inductor has been in use without the hooks. The caller serialises these calls."""
    global _installed
    if _installed:
        return False
    _installed = True
    if _COMPILER not in sys.modules:
        sys.meta_path.insert(0, _Finder())
        return False
    _patch(importlib.import_module(_COMPILER))
    return True


class _Finder(MetaPathFinder):
    """Patches the compiler once it has been imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _COMPILER else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _patch(compiler: Any) -> None:
    """Every way into Inductor ends in these two, however the caller imported it."""
    if not hasattr(compiler, "_compile_fx_main") or not hasattr(compiler, "select_decomp_table"):
        warnings.warn(
            f"embedlab.enable() cannot reach compiled regions on torch {torch.__version__}.", stacklevel=2
        )
        return
    stock = compiler._compile_fx_main

    @functools.wraps(stock)
    def compile_graph(*args: Any, **kwargs: Any) -> Any:
        from embedlab.compiler import inductor

        return inductor.compile_graph(stock, *args, **kwargs)

    compiler._compile_fx_main, compiler.select_decomp_table = compile_graph, decompositions


def decompositions() -> Any:
    """Inductor pickles this function into its cache keys, so it cannot be a closure."""
    from embedlab.compiler import inductor

    return inductor.decompositions()
