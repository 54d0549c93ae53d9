"""The two sides of a comparison, and fresh processes for them."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import suites
from suites.comparison.errors import ComparisonError
from suites.comparison.launcher import START_TIMEOUT_S, Parent, Process, ProcessFailed
from suites.comparison.sources import Source


@dataclass(frozen=True)
class Side:
    name: str  # "base" or "head"
    source: Source
    python: str
    planted: Mapping[str, float] = field(default_factory=dict)  # calibration's slowdowns, by case id


@dataclass(frozen=True)
class Settings:
    """What every measuring process is told, whichever its side."""

    device: str
    threads: int
    allocator: str
    plugins: Sequence[str]
    needs_kernels: bool
    timeout: float
    wall_clock: bool  # on CUDA, count launches too, and not only the device's time


class Harness:
    """Runs this very code for both sides. Only `kernels/embedlab` and the interpreter differ."""

    def __init__(self, folder: Path, settings: Settings, one_python: bool) -> None:
        self.settings, self._one_python = settings, one_python
        # A copy in a folder of its own, so that another Python finds it without finding our torch beside it.
        self._folder = folder / "harness"
        shutil.copytree(Path(suites.__file__).parent, self._folder / "suites")
        self._shared: Parent | None = None

    def close(self) -> None:
        if self._shared:
            self._shared.close()

    @contextmanager
    def processes(self, sides: Sequence[Side], building: bool = False) -> Iterator[list[Process]]:
        """A fresh process for each side, with that side's kernels loaded."""
        with ExitStack() as stack:
            if self._one_python:
                self._shared = self._shared or self._parent(sides[0])
                parents = [self._shared] * len(sides)
            else:
                parents = [stack.enter_context(closing(self._parent(side))) for side in sides]
            processes = [stack.enter_context(closing(parent.fork())) for parent in parents]
            for process, side in zip(processes, sides, strict=True):
                process.send("load", side.source.root, self.settings)
            for process, side in zip(processes, sides, strict=True):
                try:
                    process.receive(None if building else START_TIMEOUT_S)
                except ProcessFailed as error:
                    cause = f"the {side.name} ({side.source.label}) does not build or load: {error}"
                    cause += "" if self.settings.device == "cpu" else ". Use --device cpu to run on the CPU."
                    raise ComparisonError(cause) from error
            yield processes

    def _parent(self, side: Side) -> Parent:
        return Parent(side.python, self._folder, self.settings.allocator)
