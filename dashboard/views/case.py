"""Everything about one case: its samples, its profile, where it ran and how to run it again."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from dashboard import labels, words
from dashboard.canvas import Canvas, Cell
from dashboard.figures import lanes
from dashboard.figures.parts import Scale
from dashboard.filters import Filters
from dashboard.views import profile
from dashboard.views.common import (
    INTERVALS,
    Record,
    View,
    clock_of,
    clocks_of,
    default_case,
    lanes_of,
    records,
    samples_caption,
    samples_of,
    too_close,
    unranked,
    with_interval,
)
from dashboard.views.elsewhere import offer
from suites.results import BASELINE, FAILURES, edges, ranking, repeats

_COLUMNS = (
    *("impl", "status", "time_median_s", "processes", "speedup", "floor_share"),
    *("peak_bytes", "deterministic", "rel_error", "digest", "reason"),
)
_INPUT = (
    *("rows", "dim", "lookups", "bags", "distinct_rows", "hottest_share", "zipf"),
    *("dtype", "index_dtype", "input_digest"),
)
_ENVIRONMENT = (
    *("device", "device_name", "cpu_name", "cpu_count", "memory_bytes", "threads", "allocator"),
    *("read_bytes_per_s", "write_bytes_per_s", "copy_bytes_per_s", "power_limit_w", "driver_version"),
    *("cuda_version", "torch_version", "python_version", "compiler", "platform", "stock_overrides"),
    *("commit", "commit_subject", "dirty", "run_id"),
)


def show(page: Canvas, view: View) -> None:
    whole, cases = view.run.rows(), list(view.rows["case"].unique())
    if (linked := page.asked("case")) in view.run.cases and linked not in cases:
        cases.insert(0, linked)
    for case in page.each("case", "Case", cases, default_case(view) if len(view.rows) else linked):
        rows, everyone = (own[own["case"] == case] for own in (view.rows, whole))
        if rows.empty:
            page.note("The filters leave this case out, so it is shown without them.")
            rows, page.source = everyone, replace(page.source, filters=Filters())
        first = records(rows)[0]
        page.answer(_outcome(everyone), unranked(everyone))
        for row in records(rows[~rows["ok"]]):
            say = page.warn if row["status"] in FAILURES else page.note
            say(f"{row['impl']}, {words.spaced(row['status'])}: {words.plain(row['reason'])}")
        for row in records(repeats.changed(rows)):
            page.note(repeats.in_words(row, place="here"))
        if (rows["measured"] & rows["time_median_s"].notna()).any():
            floor = rows["floor_s"].min()
            scale = Scale(
                f"{clock_of(rows)} per call",
                words.seconds,
                log=_spans_decades(rows),
                mark=floor if floor > 0 else None,
            )
            drawn = [replace(lane, group="") for lane in lanes_of(rows, _measure)]
            page.figure(f"Samples, {case}", partial(lanes.draw, drawn, scale))
            page.note(
                samples_caption(rows),
                "Brackets give its interval.",
                INTERVALS,
                f"The dashed line is the memory floor, {words.seconds(floor)}." if floor > 0 else "",
            )
            if view.run.on_gpu:
                _on_the_gpu(page, rows[rows["time_median_s"].notna()])
        page.heading("Run it again")
        if command := words.plain(first["command"]):
            offer(page, command)
            if view.run.facts["commit"]:
                edits = ", with uncommitted changes" if view.run.facts["dirty"] else ""
                page.note(f"It was measured at commit {view.run.facts['commit']}{edits}.")
        else:
            page.note("This run stored no command.")
        profile.show(page, view.run.path.parent, rows)
        page.rows(case, rows, _COLUMNS)
        page.heading("Input and environment")
        page.facts(
            [labels.fact(name, first[name]) for name in (*_INPUT, *_ENVIRONMENT) if pd.notna(first[name])]
        )


def _on_the_gpu(page: Canvas, rows: pd.DataFrame) -> None:
    def state(row: Record) -> str:
        units = {
            "sm_clock_mhz": "MHz cores",
            "memory_clock_mhz": "MHz memory",
            "temperature_c": "°C",
            "power_w": "W",
        }
        return ", ".join(
            f"{words.number(row[name])} {unit}" for name, unit in units.items() if pd.notna(row[name])
        )

    def throttling(row: Record) -> str | Cell:
        reasons, samples = words.spaced(words.plain(row["throttle_reasons"])), row["throttled_samples"]
        if samples > 0:
            return Cell(words.count(int(samples), "sample"), reasons, "bad")
        return reasons or ("not known" if pd.isna(samples) else "none")

    page.table(
        ("Implementation", "Device time", "Wall time", "Throttled", "The GPU just afterwards"),
        [
            (
                Cell(row["impl"], kind="impl"),
                words.seconds(row["time_median_s"]) if clock == "device" else "not measured",
                words.seconds(row["wall_median_s" if clock == "device" else "time_median_s"]),
                throttling(row),
                state(row),
            )
            for row, clock in zip(records(rows), clocks_of(rows), strict=True)
        ],
    )
    page.note("Device time is by the GPU's own clock. Wall time is by the host's, and includes the launches.")


def _spans_decades(rows: pd.DataFrame) -> bool:
    medians = rows.loc[rows["measured"], "time_median_s"]
    return bool(medians.max() > 3 * medians.min() or rows["floor_s"].min() < medians.min() / 3)


def _measure(row: Record) -> dict[str, Any]:
    return {"value": row["time_median_s"], "points": samples_of(row), "text": with_interval(row)["text"]}


def _outcome(rows: pd.DataFrame) -> str:
    best = ranking.pick(rows, "time_median_s")
    if edges.is_edges_run(rows):
        right = list(rows.loc[rows["ok"], "impl"])
        return f"This edge case is not timed. It is right in {words.listing(right or ['no implementation'])}."
    if best is None:
        return "No implementation finished this case correctly without being ruled out."
    row = records(rows[rows["impl"] == best.impl])[0]
    clock = clock_of(rows)
    facts = [f"{words.seconds(row['time_median_s'])} a call" + f" in {clock}" * (clock != "time")]
    if best.impl != BASELINE and pd.notna(row["speedup"]):
        facts.append(f"{words.times(row['speedup'])} stock's speed")
    if pd.notna(row["peak_bytes"]):
        facts.append(f"a peak of {words.size(row['peak_bytes'])}")
    if pd.notna(row["deterministic"]):
        same = "the same bits in every check" if row["repeatable"] else "bits that repeated here but need not"
        facts.append(same if row["deterministic"] else "bits that changed in a check")
    return f"{best.impl} is the fastest{too_close(best)}: {words.listing(facts)}."
