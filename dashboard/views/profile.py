"""A case's stored profiles: where one call's time and memory go."""

from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import curves, lanes
from dashboard.figures.curves import Plot
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.views.common import records
from suites.results import profiles

_MOST_KERNELS = 5


def show(page: Canvas, folder: Path, rows: pd.DataFrame) -> None:
    stored = rows.dropna(subset="profile_path")
    if stored.empty:
        page.note("No profile is stored for this case. Add --profile to the command to get one.")
        return
    page.heading("Profile")
    drawn, timelines, traces = [], [], {}
    for impl, relative in zip(stored["impl"], stored["profile_path"], strict=True):
        try:
            profile = _read(folder, relative)
            kernels, timeline = _lanes(impl, profile.kernels), _timeline(impl, profile.memory)
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            page.warn(f"The profile of {impl} cannot be read: {error}")
            continue
        drawn += kernels
        timelines.append(timeline)
        if profile.trace.is_file():
            traces[impl] = profile.trace
    if drawn:
        scale = Scale("self time in one profiled call", words.seconds, log=False)
        page.figure("Profile", partial(lanes.draw, drawn, scale, bars=True))
        page.note(
            f"The {_MOST_KERNELS} longest of each. The profiler adds overhead, so these exceed the timings."
        )
    if timelines:
        axes = (
            Scale("time since the call began", words.seconds, log=False),
            Scale("memory held (MB)", words.number, log=False),
        )
        page.figure("Memory timeline", partial(curves.draw, Plot(pd.concat(timelines), *axes, steps=True)))
    if traces:
        page.traces(traces)


def _read(folder: Path, relative: str) -> profiles.Profile:
    """A shared run must not get the page to serve files from elsewhere."""
    inside = folder.resolve()
    if not all((inside / relative / name).resolve().is_relative_to(inside) for name in ("", profiles.TRACE)):
        raise ValueError(f"{relative} lies outside the results folder")
    return profiles.read(inside / relative)


def _lanes(impl: str, kernels: pd.DataFrame) -> list[Lane]:
    on_gpu = (kernels["kind"] == "kernel").any()
    kernels = kernels[kernels["kind"] == "kernel"] if on_gpu else kernels
    launches = words.count(int(kernels["launches"].sum()), "kernel run" if on_gpu else "op call")
    return [
        Lane(
            f"{impl}: {launches}",
            row["name"],
            row["self_time_s"],
            f"{words.seconds(row['self_time_s'])}, {words.count(row['launches'], 'call')}",
            impl=impl,
        )
        for row in records(kernels.nlargest(_MOST_KERNELS, "self_time_s"))
    ]


def _timeline(impl: str, memory: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"impl": impl, "x": memory["time_s"], "y": memory["bytes"] / words.MB})
