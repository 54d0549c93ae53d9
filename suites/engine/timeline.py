"""The marked calls in a Chrome trace of torch.profiler, and where each one's time and memory went."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from suites.results.profiles import LOST, OUTSIDE

Event = dict[str, Any]  # its times are in microseconds
Part = tuple[str, str, int, float, float]  # a row of _COLUMNS

MARK = "profiled call"
_COLUMNS: dict[str, Any] = {
    "name": "string",
    "kind": "string",
    "launches": int,
    "self_time_s": float,
    "total_time_s": float,
}
_CUDA_CALLS = ("cuda_runtime", "cuda_driver")
_ON_HOST = ("cpu_op", "user_annotation", *_CUDA_CALLS)
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCH = re.compile(r"cu(da)?Launch(Cooperative)?Kernel")


def calls(events: list[Event]) -> list["Call"]:
    """One for each range named MARK, in order."""
    marks = [event for event in events if event.get("cat") == "user_annotation" and event["name"] == MARK]
    return [Call(mark, _during(mark, events)) for mark in sorted(marks, key=lambda mark: mark["ts"])]


def _during(mark: Event, events: list[Event]) -> list[Event]:
    """The GPU's clock may be off the host's, so its work and the arrows to it go by their launches."""
    timed = (*_ON_HOST, "cpu_instant_event")
    own = [e for e in events if e.get("cat") in timed and mark["ts"] <= e["ts"] <= _end(mark)]
    launched = {_correlation(event) for event in own if event["cat"] in _CUDA_CALLS}
    own += [event for event in events if event.get("cat") in _ON_GPU and _correlation(event) in launched]
    return own + [event for event in events if event.get("cat") == "ac2g" and event["id"] in launched]


@dataclass(frozen=True)
class Call:
    mark: Event
    events: list[Event]  # with the mark

    @property
    def seconds(self) -> float:
        return self.mark["dur"] * 1e-6

    def outside_s(self) -> float:
        """The time during which no thread was in an op."""
        outside, covered_until = 0.0, self.mark["ts"]
        for event in self._on_host():
            outside += max(0, event["ts"] - covered_until)
            covered_until = max(covered_until, _end(event))
        return (outside + max(0, _end(self.mark) - covered_until)) * 1e-6

    def lost_kernels(self) -> int:
        """Those whose launch the profiler saw, but not their run."""
        launched = {_correlation(event) for event in self._of(*_CUDA_CALLS) if _LAUNCH.match(event["name"])}
        return len(launched - set(map(_correlation, self._of("kernel"))))

    def kernels(self, marking_s: float) -> pd.DataFrame:
        """Each name's launches and times. `marking_s` is the mark's own cost, which is not the call's."""
        outside_s = self.outside_s()
        marking_s = min(marking_s, outside_s)
        parts = [("outside torch's ops", OUTSIDE, 1, outside_s - marking_s, self.seconds - marking_s)]
        parts += self._host_parts()
        parts += [(e["name"], "kernel", 1, e["dur"] * 1e-6, e["dur"] * 1e-6) for e in self._of(*_ON_GPU)]
        if lost := self.lost_kernels():
            parts.append(("kernels that the profiler lost", LOST, lost, 0.0, 0.0))
        frame = pd.DataFrame(parts, columns=list(_COLUMNS)).groupby(["name", "kind"], as_index=False).sum()
        frame["self_time_s"] = frame["self_time_s"].clip(lower=0)  # the trace rounds its times
        return frame.astype(_COLUMNS).sort_values("self_time_s", ascending=False)

    def memory(self, device_type: int) -> pd.DataFrame:
        """Bytes held in torch's allocator since the call began, after each allocation and release."""
        changes = [event for event in self._of("cpu_instant_event") if event["name"] == "[memory]"]
        changes = [event for event in changes if event["args"]["Device Type"] == device_type]
        changes.sort(key=lambda event: event["ts"])
        return pd.DataFrame(
            {
                "time_s": [0.0] + [(event["ts"] - self.mark["ts"]) * 1e-6 for event in changes],
                "bytes": pd.Series([0] + [event["args"]["Bytes"] for event in changes]).cumsum(),
            }
        )

    def _of(self, *categories: str) -> list[Event]:
        return [event for event in self.events if event["cat"] in categories and event is not self.mark]

    def _on_host(self) -> list[Event]:
        """A caller comes before what it calls."""
        return sorted(self._of(*_ON_HOST), key=lambda event: (event["ts"], -event["dur"]))

    def _host_parts(self) -> Iterator[Part]:
        """Each event adds its time to its own name, and takes it from its caller's self time."""
        stacks: dict[object, list[Event]] = defaultdict(list)
        for event in self._on_host():
            stack, name, seconds = stacks[event["tid"]], event["name"], event["dur"] * 1e-6
            while stack and _end(stack[-1]) <= event["ts"]:
                stack.pop()
            if stack:
                yield stack[-1]["name"], _kind(stack[-1]["name"]), 0, -seconds, 0.0
            again = any(caller["name"] == name for caller in stack)  # as one overload calls another
            yield name, _kind(name), int(not again), seconds, 0.0 if again else seconds
            stack.append(event)


def _kind(name: str) -> str:
    namespace, _, rest = name.partition("::")
    return "stage" if namespace == "embedlab" and not hasattr(torch.ops.embedlab, rest) else "op"


def _end(event: Event) -> float:
    return event["ts"] + event["dur"]


def _correlation(event: Event) -> int:
    """The number that a launch shares with its work on the GPU."""
    return event["args"]["correlation"]
