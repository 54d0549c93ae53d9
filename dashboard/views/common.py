"""What the pages share."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas
from dashboard.catalog import Catalog, Run
from dashboard.figures.lanes import Lane
from dashboard.filters import Filters
from suites.results import FAILURES, StoreError, ranking
from suites.results.runs import cautions

FIRST_COMMAND = "python -m suites.run --preset smoke"
CASES_PER_FIGURE = 10
OURS = "embedlab"  # the implementation that a sentence about our kernels speaks of

Record = dict[Any, Any]


@dataclass(frozen=True)
class View:
    catalog: Catalog
    run: Run
    rows: pd.DataFrame  # those of the run that pass the filters
    filters: Filters = field(default_factory=Filters)

    @property
    def races(self) -> pd.DataFrame:
        return ranking.contenders(self.rows)


def open_run(catalog: Catalog, wanted: str | None) -> View | None:
    """The wanted run, or else the first that can be read. Those that cannot join the skipped files."""
    for key in sorted(catalog.runs, key=lambda key: key != wanted):
        run = catalog.runs[key]
        try:
            return View(catalog, run, run.rows())
        except StoreError as error:
            del catalog.runs[key]
            catalog.skipped.append(f"{run.path.name}: {error.reason}")
    return None


def other_run(page: Canvas, run: Run) -> pd.DataFrame | None:
    try:
        return run.rows()
    except StoreError as error:
        report_skipped(page, [f"{run.path.name}: {error.reason}"])
        return None


def report_skipped(page: Canvas, skipped: Sequence[str]) -> None:
    if skipped:
        page.warn(
            "Skipped "
            + "; ".join(textwrap.shorten(why, 400, placeholder="…").rstrip(".") for why in skipped)
            + "."
        )


def describe_run(page: Canvas, view: View) -> None:
    run, whole = view.run, view.run.rows()
    kind = "Reference run, not measured on this machine" if run.is_reference else "Your run"
    shown = f" The filters keep {len(view.rows)} of {len(whole)} rows." if len(view.rows) < len(whole) else ""
    page.note(
        f"{kind}: {run.workload}, {run.started:%Y-%m-%d %H:%M} UTC, commit {run.commit}. "
        f"{run.hardware}.{shown}"
    )
    report_skipped(page, view.catalog.skipped)
    done, planned = whole["case"].nunique(), whole["cases_planned"].max()
    if done < planned:
        page.warn(
            f"This run is unfinished: {done} of {planned:.0f} cases. The runner's --resume finishes it."
        )
    for column in ("device_name", "allocator"):
        if len(kinds := whole[column].dropna().unique()) > 1:
            page.warn(
                f"This run mixes {words.listing(kinds)}. Each ratio is taken within one case on one device, "
                "but means and sweeps span them all."
            )
    for caution in cautions(whole):
        page.warn(caution)


def each_race(page: Canvas, view: View) -> Iterator[tuple[str, pd.DataFrame]]:
    rows = view.races
    names = list(rows["race"].unique())
    default = next((name for name in names if name.endswith("backward")), None)
    for name in page.each("race", "Op and phase", names, default):
        yield name, rows[rows["race"] == name]


def each_batch(page: Canvas, rows: pd.DataFrame, size: int = CASES_PER_FIGURE) -> Iterator[pd.DataFrame]:
    """The rows, a few cases at a time, so that a figure stays legible."""
    cases = list(rows["case"].unique())
    if len(cases) <= 1.3 * size:
        yield rows
        return
    batches = {
        f"{start + 1} to {min(start + size, len(cases))} of {len(cases)}": cases[start : start + size]
        for start in range(0, len(cases), size)
    }
    for name in page.each("cases", "Cases in the figure", list(batches)):
        yield rows[rows["case"].isin(batches[name])]


def default_case(view: View) -> str:
    """A telling one: the first race's backward that takes the longest."""
    rows = view.races[view.races["phase"] == "backward"]
    rows = view.races if rows.empty else rows[rows["race"] == rows["race"].iloc[0]]
    return str(rows.sort_values("unit_s", ascending=False)["case"].iloc[0])


def case_label(row: Record) -> str:
    """The case id without its op and phase, which the page already names."""
    known = (row["suite"], row["phase"])
    return " · ".join(part for part in row["case"].split("/") if part not in known) or row["case"]


def entered(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the implementations that were skipped throughout, such as a peer that is not installed."""
    tried = rows["impl"].isin(rows.loc[rows["status"] != "skipped", "impl"])
    return rows[tried] if tried.any() else rows


def records(rows: pd.DataFrame) -> list[Record]:
    return rows.to_dict("records")


def lanes_of(
    rows: pd.DataFrame,
    measure: Callable[[Record], dict[str, Any]],
    label: Callable[[Record], str] = case_label,
) -> list[Lane]:
    """A lane for each row, under its case. One that is not `ok` shows its status and no figure."""
    return [
        Lane(label(row), row["impl"], **measure(row))
        if row["ok"]
        else Lane(label(row), row["impl"], text=words.spaced(row["status"]), bad=row["status"] in FAILURES)
        for row in records(entered(rows))
    ]


def samples_of(row: Record) -> list[float]:
    return [] if row["samples_s"] is None else list(row["samples_s"])


def interval(row: Record) -> str:
    median, low, high = (words.seconds(row[f"time_{name}_s"]) for name in ("median", "low", "high"))
    return median if words.MISSING in (low, high) else f"{median}  ({low} to {high})"
