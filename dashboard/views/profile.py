"""A case's stored profiles: where one call's time and memory go."""

import re
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.figures import curves, lanes
from dashboard.figures.curves import Plot
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.views.common import Record, records
from suites.results import profiles

_MOST_KERNELS = 5
_LONGEST_NAME = 36


def show(page: Canvas, folder: Path, rows: pd.DataFrame) -> None:
    stored = rows.dropna(subset="profile_path")
    if stored.empty:
        page.note("No profile is stored for this case. Add --profile to the command to get one.")
        return
    page.heading("Profile")
    longest, timelines, traces = [], [], {}
    for row in records(stored):
        impl = row["impl"]
        try:
            profile = _read(folder, row["profile_path"])
            kernels, timeline = _longest(row, profile), _timeline(impl, profile.memory)
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            page.warn(f"The profile of {impl} cannot be read: {error}")
            continue
        if profile.loss:
            page.warn(f"The profile of {impl} is incomplete: {profile.loss}.")
        longest += kernels
        timelines.append(timeline)
        if profile.trace.is_file():
            traces[impl] = profile.trace
    case = stored["case"].iloc[0]
    if longest:
        scale = Scale("self time in one profiled call", words.seconds, log=False)
        page.figure(f"Profile, {case}", partial(lanes.draw, [lane for lane, _ in longest], scale, bars=True))
        page.note(
            f"Up to {_MOST_KERNELS} of each are shown, the longest first. "
            "Self time leaves out what a part calls. A profile is one call under the profiler, "
            "so take proportions from it and times from the samples."
        )
    if cut := [(lane, name) for lane, name in longest if not lane.name.endswith(f" {name}")]:
        page.table(
            ("Implementation", "In the figure", "Full name"),
            [(Cell(lane.impl or "", kind="impl"), lane.name, Cell(name, kind="code")) for lane, name in cut],
        )
    if timelines:
        axes = (
            Scale("time since the call began", words.seconds, log=False),
            Scale("memory held (MB)", words.number, log=False),
        )
        page.figure(
            f"Memory timeline, {case}", partial(curves.draw, Plot(pd.concat(timelines), *axes, steps=True))
        )
    if traces:
        page.traces(case, traces)


def _read(folder: Path, relative: str) -> profiles.Profile:
    """A shared run must not get the page to serve files from elsewhere."""
    inside = folder.resolve()
    if not all((inside / relative / name).resolve().is_relative_to(inside) for name in ("", profiles.TRACE)):
        raise ValueError(f"{relative} lies outside the results folder")
    return profiles.read(inside / relative)


def _longest(row: Record, profile: profiles.Profile) -> list[tuple[Lane, str]]:
    """Each lane, with its full name."""
    on_gpu = not profile.on_gpu.empty
    kernels = profile.on_gpu if on_gpu else profile.on_host
    runs = kernels.loc[kernels["kind"] != profiles.OUTSIDE, "launches"].sum()
    launches = words.count(int(runs), "kernel run" if on_gpu else "op call")
    total = f"{words.seconds(kernels['self_time_s'].sum())} of {'device' if on_gpu else 'host'} time"
    heading = (
        f"{row['impl']}: {total} in {launches}, against a median of {words.seconds(row['time_median_s'])}"
    )
    if on_gpu and profile.outside:
        heading += f"; the host spent {words.seconds(profile.outside[0])} outside torch's ops"
    found = []
    for rank, part in enumerate(records(kernels.nlargest(_MOST_KERNELS, "self_time_s")), 1):
        text = words.seconds(part["self_time_s"])
        if part["kind"] != profiles.OUTSIDE:
            text += f", {words.count(part['launches'], 'call')}"
        name = f"{rank}. {_short(part['name'])}"
        found.append((Lane(heading, name, part["self_time_s"], text, impl=row["impl"]), part["name"]))
    return found


def _short(name: str) -> str:
    """A long name's own function, without its namespaces, template arguments and parameters."""
    if len(name) <= _LONGEST_NAME:
        return name
    bare, removed = name, 1
    while removed:
        bare, removed = re.subn(r"<[^<>]*>|\([^()]*\)", "", bare)
    bare = re.split(r"::|:? ", bare.strip())[-1] or name
    return bare if len(bare) <= _LONGEST_NAME else f"{bare[: _LONGEST_NAME - 1]}…"


def _timeline(impl: str, memory: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"impl": impl, "x": memory["time_s"], "y": memory["bytes"] / words.MB})
