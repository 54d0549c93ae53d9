"""Everything about one case: its samples, its profile, where it ran and how to run it again."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.figures import lanes
from dashboard.figures.parts import Scale
from dashboard.views import profile
from dashboard.views.common import Record, View, default_case, interval, lanes_of, records, samples_of
from suites.results import BASELINE, FAILURES, ranking

_COLUMNS = (
    *("impl", "status", "time_median_s", "speedup", "floor_share"),
    *("peak_bytes", "deterministic", "rel_error", "digest", "reason"),
)
_INPUT = (
    *("rows", "dim", "lookups", "bags", "distinct_rows", "hottest_share", "zipf"),
    *("dtype", "index_dtype", "input_digest"),
)
_ENVIRONMENT = (
    *("device", "device_name", "cpu_name", "cpu_count", "memory_bytes", "threads", "allocator"),
    *("read_bytes_per_s", "write_bytes_per_s", "copy_bytes_per_s", "sm_clock_mhz", "memory_clock_mhz"),
    *("temperature_c", "power_w", "power_limit_w", "throttle_reasons", "driver_version", "cuda_version"),
    *(
        "torch_version",
        "python_version",
        "compiler",
        "platform",
        "commit",
        "commit_subject",
        "dirty",
        "run_id",
    ),
)


def show(page: Canvas, view: View) -> None:
    for case in page.each("case", "Case", list(view.rows["case"].unique()), default_case(view)):
        rows = view.rows[view.rows["case"] == case]
        first = records(rows)[0]
        page.answer(_outcome(rows))
        for row in records(rows[~rows["ok"]]):
            say = page.warn if row["status"] in FAILURES else page.note
            say(f"{row['impl']}, {words.spaced(row['status'])}: {words.plain(row['reason'])}")
        if (rows["ok"] & rows["time_median_s"].notna()).any():
            floor = rows["floor_s"].min()
            scale = Scale(
                "time per call", words.seconds, log=_spans_decades(rows), mark=floor if floor > 0 else None
            )
            drawn = [replace(lane, group="") for lane in lanes_of(rows, _measure)]
            page.figure(f"Samples, {case}", partial(lanes.draw, drawn, scale))
            page.note(
                "Small dots are raw samples. The large mark is their median; brackets give its 95% interval."
                + (f" The dashed line is the memory floor, {words.seconds(floor)}." if floor > 0 else "")
            )
        page.heading("Run it again")
        if command := words.plain(first["command"]):
            page.command(command)
            if view.run.facts["commit"]:
                edits = ", with uncommitted changes" if view.run.facts["dirty"] else ""
                page.note(f"It was measured at commit {view.run.facts['commit']}{edits}.")
        else:
            page.note("This run stored no command.")
        profile.show(page, view.run.path.parent, rows)
        page.rows(case, rows, _COLUMNS)
        page.heading("Input and environment")
        page.facts([_fact(name, first[name]) for name in (*_INPUT, *_ENVIRONMENT) if pd.notna(first[name])])


def _spans_decades(rows: pd.DataFrame) -> bool:
    medians = rows.loc[rows["ok"], "time_median_s"]
    return bool(medians.max() > 3 * medians.min() or rows["floor_s"].min() < medians.min() / 3)


def _measure(row: Record) -> dict[str, Any]:
    return {"value": row["time_median_s"], "points": samples_of(row), "text": interval(row)}


def _outcome(rows: pd.DataFrame) -> str:
    best = ranking.pick(rows, "time_median_s")
    if best is None:
        return "No implementation finished this case correctly."
    row = records(rows[rows["impl"] == best.impl])[0]
    facts = [f"{words.seconds(row['time_median_s'])} a call"]
    if best.impl != BASELINE and pd.notna(row["speedup"]):
        facts.append(f"{words.times(row['speedup'])} stock's speed")
    if pd.notna(row["peak_bytes"]):
        facts.append(f"a peak of {words.size(row['peak_bytes'])}")
    if pd.notna(row["deterministic"]):
        facts.append(
            "the same bits every time" if row["deterministic"] else "bits that change from run to run"
        )
    level = f", level with {words.listing(best.level)}" if best.level else ""
    close = rows.loc[rows["ok"] & (rows["time_low_s"] <= row["time_high_s"]), "impl"]
    unsure = [impl for impl in close if impl not in (best.impl, *best.level)]
    doubt = f" Its interval overlaps that of {words.listing(unsure)}." if unsure else ""
    return f"{best.impl} is the fastest{level}: {words.listing(facts)}.{doubt}"


def _fact(name: str, value: Any) -> tuple[str, str]:
    if name.endswith("_bytes_per_s"):
        return f"{name.removesuffix('_bytes_per_s')} bandwidth", f"{words.size(value)}/s"
    if name.endswith("_bytes"):
        return name.removesuffix("_bytes"), words.size(value)
    if name.endswith("_share"):
        return words.spaced(name), words.percent(value)
    if isinstance(value, bool):
        return words.spaced(name), "yes" if value else "no"
    return words.spaced(name), str(value) if isinstance(value, str) else words.number(value)
