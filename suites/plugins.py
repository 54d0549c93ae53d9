"""Loading users' own implementations from Python files."""

import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Iterable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from suites import registry
from suites.errors import UsageError

_loaded: set[Path] = set()


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument_group("your code").add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE.py",
        help="also race the functions that this file marks with @suites.implementation",
    )


def load(paths: Iterable[str | Path] | None) -> None:
    """Run each file once in this process."""
    for given in paths or ():
        path = Path(given).expanduser().resolve()
        if path in _loaded:
            continue
        registry.load()  # first, so that a clash of names is the plug-in's error
        before = _registered()
        _run(path)
        _check(path, _registered() - before)
        _loaded.add(path)


def _registered() -> set[tuple[str, str]]:
    return {(suite, name) for suite, names in registry.IMPLEMENTATIONS.items() for name in names}


def _run(path: Path) -> None:
    spec = spec_from_file_location(f"embedlab_plugin_{len(_loaded)}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UsageError(f"--plugin {path}: " + ("not a .py file" if path.exists() else "no such file"))
    sys.path.append(str(path.parent))  # for the plug-in's own helper modules; last, so that they hide nothing
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"--plugin {path}{where}: {type(error).__name__}: {error}") from error


def _check(path: Path, added: set[tuple[str, str]]) -> None:
    if not added:
        raise UsageError(
            f'--plugin {path} registers nothing; add @suites.implementation("NAME", "embedding")'
        )
    for suite, name in sorted(added):
        if suite not in registry.SUITES:
            known = ", ".join(registry.SUITES)
            raise UsageError(
                f"--plugin {path}: {name!r} names the unknown suite {suite!r}; choose from {known}"
            )
        if registry.IMPLEMENTATIONS[suite][name].ours:
            raise UsageError(f"--plugin {path}: the name {name!r} is reserved for embedlab's own kernels")
