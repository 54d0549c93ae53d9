"""Make a worker import a repository's modules from one side's copy, however Python would have found them."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from suites.model.config import Snapshot

_HARNESS = Path(__file__).resolve().parents[1]


def is_installed(path: Path) -> bool:
    """A virtual environment often lies inside a checkout, but is no part of it."""
    among_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return among_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def redirect(snapshot: Snapshot) -> None:
    finder = _FromSnapshot(snapshot)
    sys.path[:] = [str(finder.moved(entry) or entry) for entry in sys.path]
    sys.path += map(str, snapshot.folders)  # for packages without an __init__.py
    sys.meta_path.insert(0, finder)
    if here := finder.moved(Path.cwd()):  # a plug-in may name its C++ source by a relative path
        here.mkdir(parents=True, exist_ok=True)
        os.chdir(here)
    # torch builds an extension in a folder of its name, where the sides would overwrite each other's.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(snapshot.copy.with_name("extensions"))


class _FromSnapshot(MetaPathFinder):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def moved(self, place: str | Path) -> Path | None:
        """The copy's counterpart of a place in the checkout."""
        path = Path(place).resolve()
        temporary = (self._snapshot.copy.parent, _HARNESS)  # TMPDIR may lie inside the checkout
        if not is_installed(path) and not any(map(path.is_relative_to, temporary)):
            with suppress(ValueError):
                return self._snapshot.copy / path.relative_to(self._snapshot.checkout)
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            path = [str(self.moved(entry) or entry) for entry in path]
        elif name not in sys.stdlib_module_names:
            own = PathFinder.find_spec(name, list(map(str, self._snapshot.folders)))
            if own and own.origin:
                return own
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if not (spec and spec.has_location and spec.origin and (file := self.moved(spec.origin))):
            return spec
        if not file.is_file():
            cause = f"{name} is {spec.origin} in the checkout, but git has no such file on this side"
            raise ModuleNotFoundError(cause, name=name)
        return spec_from_file_location(name, file)
