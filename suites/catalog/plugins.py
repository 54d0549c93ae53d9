"""Loading users' own implementations from Python files."""

import sys
import traceback
from collections.abc import Iterable
from contextlib import chdir, nullcontext
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from suites.catalog import registry
from suites.model.errors import UsageError
from suites.model.measurement import BASELINE

_loaded: set[Path] = set()


def load(paths: Iterable[str | Path] | None, may_move: bool = False) -> None:
    """Run each file once in this process.

    A file's `os.chdir` is undone, as it would move every relative path that the user gave. With `may_move`
    it stands, for a process that has no such path left to use.
    """
    for path in [Path(given).expanduser().resolve() for given in paths or ()]:
        if path in _loaded:
            continue
        registry.load()  # first, so that a clash of names is the plug-in's error
        before = _registered()
        with nullcontext() if may_move else chdir("."):
            _run(path)
        added = {key for key, impl in _registered().items() if impl is not before.get(key)}
        _admit(f"--plugin {path}", added)
        _loaded.add(path)


def _registered() -> dict[tuple[str, str], registry.Implementation]:
    return {
        (impl.suite, impl.name): impl
        for impls in registry.IMPLEMENTATIONS.values()
        for impl in impls.values()
    }


def run_file(path: Path, name: str) -> ModuleType:
    """Run a user's .py file as the module `name`."""
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.path.append(str(path.parent))  # for its own helper modules; last, so that they hide nothing
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_reserved(name: str) -> bool:
    return name.split("-")[0] == "embedlab"


def _run(path: Path) -> None:
    if not path.is_file() or spec_from_file_location("plugin", path) is None:
        raise UsageError(f"--plugin {path}: " + ("not a .py file" if path.exists() else "no such file"))
    try:
        run_file(path, f"embedlab_plugin_{len(_loaded)}")
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"--plugin {path}{where}: {type(error).__name__}: {error}") from error


def _admit(where: str, added: set[tuple[str, str]]) -> None:
    if not added:
        raise UsageError(f'{where} registers nothing; add @suites.implementation("NAME", "embedding")')
    for suite, name in sorted(added):
        if suite not in registry.SUITES:
            known = ", ".join(registry.SUITES)
            raise UsageError(f"{where}: {name!r} names the unknown suite {suite!r}; choose from {known}")
        entries, phases = registry.IMPLEMENTATIONS[suite], registry.SUITES[suite].phases
        if is_reserved(name):
            raise UsageError(f"{where}: the name {name!r} is reserved for embedlab's own kernels")
        if unknown := sorted(set(entries[name].phases or ()) - set(phases)):
            raise UsageError(f"{where}: {name}: phases must be among {', '.join(phases)}, not {unknown}")
        # A plug-in's own suite names its baseline, which is stock's op.
        entries[name] = replace(entries[name], origin="stock" if name == BASELINE else "plugin")
