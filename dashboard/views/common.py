"""What the pages share."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.catalog import Catalog, Run
from dashboard.figures.lanes import Lane
from dashboard.filters import Filters
from suites.results import FAILURES, StoreError, advice, ranking

FIRST_COMMAND = "python -m suites.run --preset smoke"
CASES_PER_FIGURE = 10
OURS = "embedlab"  # the implementation that a sentence about our kernels speaks of
CLOSE_CALLS = "A close call goes to stock, and else to an implementation that is deterministic."
INTERVALS = "An interval shows how far noise may have moved a time."

Record = dict[Any, Any]


@dataclass(frozen=True)
class View:
    catalog: Catalog
    run: Run
    rows: pd.DataFrame  # those of the run that pass the filters
    filters: Filters = field(default_factory=Filters)

    def filtered(self, filters: Filters) -> "View":
        return replace(self, rows=filters.apply(self.run.rows()), filters=filters)

    @cached_property
    def everyone(self) -> pd.DataFrame:
        """All rows of these cases. Hiding an implementation must not make another the winner."""
        whole = self.run.rows()
        return whole[whole["case"].isin(self.rows["case"])] if self.filters.impls else self.rows

    def standings(self, rows: pd.DataFrame) -> list[advice.Standing]:
        """Of each implementation in `focus`, among `rows`. Ours is the same whether asked about or not."""
        return [advice.standing(rows, None if impl == OURS else impl) for impl in self.focus]

    @cached_property
    def races(self) -> pd.DataFrame:
        return ranking.contenders(self.rows)

    @property
    def focus(self) -> list[str]:
        """The implementations that the reader asked about, or else their plug-ins."""
        rows = self.rows if self.filters.impls else self.rows[self.rows["origin"] == "plugin"]
        return list(rows["impl"].unique())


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


def code_of(choice: advice.Choice) -> Cell:
    return Cell(choice.usage, kind="code") if choice.usage else Cell(choice.impl, kind="impl")


def report_skipped(page: Canvas, skipped: Sequence[str]) -> None:
    if skipped:
        page.warn(
            "Skipped "
            + "; ".join(textwrap.shorten(why, 400, placeholder="…").rstrip(".") for why in skipped)
            + "."
        )


def each_race(page: Canvas, view: View) -> Iterator[tuple[str, View]]:
    rows = view.races
    names = list(rows["race"].unique())
    default = next((name for name in names if name.endswith("backward")), None)
    for name in page.each("race", "Op and phase", names, default):
        yield name, replace(view, rows=rows[rows["race"] == name])


def each_batch(
    page: Canvas, title: str, rows: pd.DataFrame, size: int = CASES_PER_FIGURE
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows, a few cases at a time so that a figure stays legible, and that figure's title."""
    cases = list(rows["case"].unique())
    if len(cases) <= 1.3 * size:
        yield title, rows
        return
    batches = {
        f"{start + 1} to {min(start + size, len(cases))} of {len(cases)}": cases[start : start + size]
        for start in range(0, len(cases), size)
    }
    for name in page.each("cases", "Cases in the figure", list(batches)):
        yield f"{title}, cases {name}", rows[rows["case"].isin(batches[name])]


def main_phases(phases: Iterable[str]) -> list[str]:
    """Of one op's: the forward, and the backward or else the step that holds it. Failing those, all."""
    present = list(dict.fromkeys(phases))
    main = ("forward", "backward" if "backward" in present else "step")
    return [phase for phase in main if phase in present] or present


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
    name: Callable[[Record], str] = itemgetter("impl"),
) -> list[Lane]:
    """A lane for each row, under its case. One that was not measured shows its status and no figure."""
    return [
        Lane(label(row), name(row), impl=row["impl"], **_marked(measure(row), row))
        if row["measured"]
        else Lane(label(row), name(row), text=words.spaced(row["status"]), bad=row["status"] in FAILURES)
        for row in records(entered(rows))
    ]


def _marked(lane: dict[str, Any], row: Record) -> dict[str, Any]:
    """Says why a row that looks the best may not have won."""
    if row["ruled_out"]:
        return lane | {"text": f"{lane['text']}, ruled out", "bad": True}
    if not row["ok"]:
        return lane | {"text": f"{lane['text']}, inexact"}
    unsummed = row["sparse"] == "returned" and row["sparse_gradient"]
    return lane | {"text": f"{lane['text']}, not summed"} if unsummed else lane


def unranked(rows: pd.DataFrame) -> str:
    sentences = [advice.inexact(rows)]
    if len(impls := rows.loc[ranking.is_unsummed(rows) & rows["ok"], "impl"].unique()):
        who = words.listing(impls)
        sentences.append(f"Not ranked: {who}, whose sparse gradient is timed before it is summed.")
    return " ".join(filter(None, sentences))


def too_close(best: ranking.Pick) -> str:
    """Follows "is the fastest"."""
    return f" (too close to call against {words.listing(best.level)})" if best.level else ""


def tally(winners: Iterable[str], total: int, noun: str, close: int) -> str:
    """`close` of them won a close call."""
    (first, most), *others = Counter(winners).most_common()
    clauses = [f"{first} is the fastest in {most}", *(f"{impl} in {n}" for impl, n in others)]
    return f"Of {words.count(total, noun)}, {words.listing(clauses)}." + (
        f" In {close} of those, the lead is too close to call." * bool(close)
    )


def tally_cases(rows: pd.DataFrame, noun: str) -> str:
    """Who is the fastest in how many of these cases. At least one must have a time that counts."""
    timed = ranking.behind_the_fastest(rows[ranking.can_win(rows) & rows["time_median_s"].notna()])
    close = int((timed.groupby("case")["level"].sum() > 1).sum())
    return tally(ranking.winners(rows)["impl"], rows["case"].nunique(), noun, close)


def samples_of(row: Record) -> list[float]:
    return [] if row["samples_s"] is None else list(row["samples_s"])


def samples_caption(rows: pd.DataFrame) -> str:
    if (rows["processes"] > 1).any():
        return "Small dots are one process's samples. The large mark is the time over all that timed the row."
    return "Small dots are raw samples. The large mark is their median."


def clock_of(rows: pd.DataFrame) -> str:
    """What these rows' times count. On a CPU there is only one kind."""
    clocks = set(clocks_of(rows[rows["time_median_s"].notna()]))
    if not rows["device"].astype("string").str.startswith("cuda").any() or not clocks:
        return "time"
    return f"{' or '.join(sorted(clocks))} time"


def clocks_of(rows: pd.DataFrame) -> pd.Series:
    """Files without a `clock` keep wall samples only beside device times."""
    return rows["clock"].fillna(rows["wall_samples_s"].notna().map({True: "device", False: "wall"}))


def with_interval(row: Record, unit: float = 1) -> dict[str, Any]:
    """A lane's median and the interval that verdicts rest on, in `unit` seconds."""
    time, reach = row["time_median_s"], math.exp(row["margin"])
    text = f"{words.seconds(time)}  ({words.seconds(time / reach)} to {words.seconds(time * reach)})"
    return {"value": time / unit, "low": time / reach / unit, "high": time * reach / unit, "text": text}
