"""The two sides of a comparison, and fresh workers for them."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from suites import devices
from suites.comparison import sources
from suites.comparison.sources import Version
from suites.devices import allocator
from suites.engine.launchers import ForkServer, Spawner
from suites.engine.process import WorkerProcess, environment
from suites.model.config import CompareConfig, Settings
from suites.model.errors import ComparisonError

_NAMES = ("base", "head")


@dataclass(frozen=True)
class Side:
    name: str  # "base" or "head"
    source: Version
    launcher: Spawner
    settings: Settings
    notes: Sequence[str] = ()
    planted: float | None = None  # calibration's slowdown

    def worker(self) -> WorkerProcess:
        unable = f"the {self.name} ({self.source.label}) does not build or load"
        return WorkerProcess(self.launcher, self.settings, unable=unable)


def device_of(config: CompareConfig) -> devices.Device:
    first, *others = devices.resolve(config.device)
    if others:
        raise ComparisonError("--device: both sides must take turns on one device")
    return first


@contextmanager
def set_up(config: CompareConfig, kernels: bool) -> Iterator[list[Side]]:
    """This very harness measures both sides. Only the kernels, the plug-ins and the interpreter differ."""
    device, heap = device_of(config).name, allocator.choose(config.allocator)
    settings = Settings(device, config.threads, heap, config.preset, (), kernels, config.timeout)
    settings = replace(settings, wall_clock=config.two_installs)
    variables = environment(settings) | {"GOMP_SPINCOUNT": "10000"}  # or a side spins into the other's turn
    pythons = [_interpreter(python) for python in (config.base_python, config.head_python)]
    with (
        TemporaryDirectory(prefix="embedlab-", ignore_cleanup_errors=True) as temporary,
        ExitStack() as stack,
    ):
        folder = Path(temporary).resolve()
        repo = None if config.base is None else sources.repository()
        copies = _copies(config, repo, folder, pythons)
        # A copy in a folder of its own, so that another Python finds it without finding our torch beside it.
        shutil.copytree(Path(__file__).parents[1], folder / "harness/suites")
        # A parent's bias must not become one side's: either both share it, or every worker has its own.
        kind = ForkServer if len(set(pythons)) == 1 else Spawner
        path = [str(folder / "harness")]
        launchers = {p: stack.enter_context(closing(kind(variables, p, path))) for p in set(pythons)}
        sides = []
        for name, source, python in zip(_NAMES, copies, pythons, strict=True):
            ours = source if source.has_kernels else sources.export_installed("", folder / name / "installed")
            plugins, notes = _plugins(config, repo, name, source, copies)
            snapshot = sources.snapshot(repo, source) if repo and config.plugin else None
            own = replace(settings, kernels_folder=ours.root / "kernels", plugins=plugins, snapshot=snapshot)
            sides.append(Side(name, source, launchers[python], own, notes))
        yield sides


def _copies(config: CompareConfig, repo: Path | None, folder: Path, pythons: Sequence[str]) -> list[Version]:
    base, head = (folder / name / "source" for name in _NAMES)
    if repo is None:
        labels = (config.base_python or pythons[0], config.head_python or pythons[1])
        return list(map(sources.export_installed, labels, (base, head)))
    whole = bool(config.plugin)
    copies = [sources.export(repo, config.base, base, whole), sources.export(repo, config.head, head, whole)]
    lacking = [copy.label for copy in copies if not copy.has_kernels]
    if len(lacking) == 1:
        raise ComparisonError(f"{lacking[0]} has no {sources.KERNELS} package to build")
    if lacking and not (config.plugin or config.two_installs):
        raise ComparisonError(
            f"{repo} has no {sources.KERNELS}: name the code to compare with --plugin FILE.py"
        )
    return copies


def _plugins(
    config: CompareConfig, repo: Path | None, side: str, source: Version, both: Sequence[Version]
) -> tuple[list[str], list[str]]:
    """The files that one side loads, and what a reader must know of them."""
    files, notes = [], []
    for given in config.plugin:
        path = Path(given).expanduser().resolve()
        inside = path.relative_to(repo) if repo and path.is_relative_to(repo) else None
        if inside and (source.root / inside).is_file():
            files.append(str(source.root / inside))
        elif inside and any((copy.root / inside).is_file() for copy in both):
            notes.append(f"The {side} has no {inside}.")
        elif not path.is_file():
            raise ComparisonError(f"--plugin {given}: no such file" + (" on either side" if inside else ""))
        else:
            files.append(str(path))
            if repo:
                place = "in neither side's commit" if inside else "outside the repository"
                notes.append(
                    f"Both sides load the same {given}, which is {place}: a change to it cannot show."
                )
    return files, notes


@contextmanager
def workers(sides: Sequence[Side]) -> Iterator[list[WorkerProcess]]:
    """A fresh worker for each side, with that side's kernels loaded."""
    with ExitStack() as stack:
        started = [stack.enter_context(closing(side.worker())) for side in sides]
        for worker in started:
            worker.start()
        for worker in started:
            worker.wait_until_ready()
        yield started


def _interpreter(given: str | None) -> str:
    found = shutil.which(Path(given).expanduser()) if given else sys.executable
    if not found:
        raise ComparisonError(f"{given} is not a program: name an interpreter, such as .venv/bin/python")
    return str(Path(found).absolute())  # not resolved: a virtual environment's python is a link
