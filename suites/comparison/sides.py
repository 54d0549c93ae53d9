"""The two sides of a comparison, and fresh workers for them."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import suites
from suites import devices
from suites.comparison import sources
from suites.devices import allocator
from suites.engine.launchers import ForkServer, Spawner
from suites.engine.process import WorkerProcess, environment
from suites.model.config import CompareConfig, Settings
from suites.model.errors import ComparisonError


@dataclass(frozen=True)
class Side:
    name: str  # "base" or "head"
    source: sources.Source
    launcher: Spawner
    settings: Settings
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
    """This very harness measures both sides. Only `kernels/embedlab` and the interpreter differ."""
    device, heap = device_of(config).name, allocator.choose(config.allocator)
    settings = Settings(device, config.threads, heap, config.preset, config.plugin, kernels, config.timeout)
    variables = environment(settings) | {"GOMP_SPINCOUNT": "10000"}  # or a side spins into the other's turn
    given = {"base": (config.base, config.base_python), "head": (config.head, config.head_python)}
    pythons = [_interpreter(python) for _, python in given.values()]
    with (
        TemporaryDirectory(prefix="embedlab-", ignore_cleanup_errors=True) as temporary,
        ExitStack() as stack,
    ):
        folder = Path(temporary)
        # A copy in a folder of its own, so that another Python finds it without finding our torch beside it.
        shutil.copytree(Path(suites.__file__).parent, folder / "harness/suites")
        # A parent's bias must not become one side's: either both share it, or every worker has its own.
        kind = ForkServer if len(set(pythons)) == 1 else Spawner
        path = [str(folder / "harness")]
        launchers = {p: stack.enter_context(closing(kind(variables, p, path))) for p in set(pythons)}
        sides = []
        for (name, (ref, label)), python in zip(given.items(), pythons, strict=True):
            if config.base is None:
                source = sources.export_installed(label or python, folder / name)
            else:
                source = sources.export(sources.repository(), ref, folder / name)
            own = replace(settings, kernels_folder=source.root / "kernels", wall_clock=config.two_installs)
            sides.append(Side(name, source, launchers[python], own))
        yield sides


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
