"""All that differs between a CPU and a GPU: the clock, memory, capacity and state."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from suites.model.measurement import DeviceState

T = TypeVar("T")


class Work(Protocol):
    """Something to time. `reset` and `context` stay off the clock."""

    run: Callable[[], Any]
    context: Callable[[], AbstractContextManager[Any]]
    wall_clock: bool  # the host's time counts too, even on a GPU
    reset: Callable[[], object]


@dataclass(frozen=True)
class Sample:
    """Figures for one call."""

    seconds: float
    wall_seconds: float
    page_faults: float | None = None
    contended: bool | None = None
    throttles: list[str] | None = None


class Device(Protocol):
    name: str  # "cpu", "cuda:0"
    type: str  # "cpu", "cuda"
    model: str
    uuid: str | None
    memory_bytes: int
    exclusive: bool  # only one process at a time can use it
    shortest_sample_s: float  # calls are repeated until they last this long
    varies_with_threads: bool  # whether the CPU's thread count can change a result
    profiles_once: bool  # only the first profiler session of a process can be trusted

    # Any process may ask these. They do not occupy the device.

    def capacity(self) -> int:
        """The most bytes that a case could get."""

    def charged(self, footprint: int, on_host: int) -> int:
        """The part of a case's footprint that lies in this device's memory."""

    def other_processes(self, own: int) -> int | None:
        """How many processes have it open, beyond `own` of ours. None where that cannot be told."""

    # The rest is for a worker, after `open`.

    def open(self) -> None: ...

    def synchronize(self) -> None:
        """Wait for queued work. After a fault that no later call can survive, it raises every time."""

    def free_bytes(self) -> int: ...

    def release(self) -> None:
        """Leave room for the other workers."""

    def prepare_sweep(self, brief: bool) -> int:
        """How many bytes a sweep for the bandwidth takes: far more than the caches hold."""

    def seconds(self, run: Callable[[], object]) -> float:
        """One call on the device's own clock, from the state of the caches that `sample` starts from."""

    def sample(self, work: Work, calls: int, watched: bool = True) -> Sample:
        """Unless `watched`, it spares the caches a look at what else the machine is doing."""

    def slow_down(self, work: Work, share: float) -> None:
        """Make `work.run` take `share` longer on the clock that `sample` reads."""

    def peak_bytes(self, run: Callable[[], object]) -> int | None:
        """The peak in torch's allocator above its starting level, outputs included."""

    def process_growth(self, run: Callable[[], T]) -> tuple[T, int | None]:
        """The call's result, and how far it pushed resident memory up."""

    def state(self) -> DeviceState | None:
        """Clocks, temperature and power, as far as they are known."""
