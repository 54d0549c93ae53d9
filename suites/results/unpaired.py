"""Compare two stored runs."""

from itertools import compress
from typing import Any

import pandas as pd

from suites.model.config import DEFAULT_PEAK_TOLERANCE, DEFAULT_THRESHOLD, Selection
from suites.model.errors import ComparisonError
from suites.model.measurement import MEASURED, Row
from suites.results import commands, files, steadiness
from suites.results.comparisons import Key, tabulate
from suites.results.paired import Timing, classify
from suites.results.runs import cautions
from suites.results.schema import COLUMNS

# A run's interval cannot see its own process's bias, which reaches 13% on a shared machine.
PROCESS_BIAS = 0.15


def read_filtered(path: str, asked: Selection) -> pd.DataFrame:
    rows = files.read(path)
    named = rows[["suite", "case", "impl", "dtype"]].itertuples(index=False)
    rows = rows.loc[[asked.keeps(*names) for names in named]]
    if rows.empty:
        raise ComparisonError(f"no row of {path} matches the filters")
    return rows


def compare_runs(
    base: pd.DataFrame,
    head: pd.DataFrame,
    threshold: float = DEFAULT_THRESHOLD,
    peak_tolerance: float = DEFAULT_PEAK_TOLERANCE,
) -> pd.DataFrame:
    """The comparison table of two runs, each given as its rows."""
    before, after = _keyed(base), _keyed(head)
    shared = [key for key in after if key in before]
    unlike = {key: _unlike_machines(before[key], after[key]) for key in shared}
    withheld = {key: unlike[key] + _differences(before[key], after[key], "allocator") for key in shared}
    timings = {
        key: _timing(before[key], after[key], withheld[key], threshold)
        for key in shared
        if {before[key]["status"], after[key]["status"]} <= {*MEASURED}
    }
    notes = [
        "These times are unpaired, which is weaker evidence than comparing commits: "
        f"each interval is widened by {PROCESS_BIAS:.0%} for the bias of a single process."
    ]
    if causes := sorted({cause for found in withheld.values() for cause in found}):
        notes.append(f"Time verdicts are withheld: {'; '.join(causes)}. Digests still compare.")
    for side, keyed in (("base", before), ("head", after)):
        rows = pd.DataFrame(list(keyed.values()), columns=list(COLUMNS))
        notes += [f"The {side}'s run: {caution}" for caution in cautions(rows)]
        for flagged, remark in (
            (steadiness.is_busy, f"the {side} was timed on a busy machine"),
            (steadiness.scatters, f"the {side}'s samples scatter"),
            (steadiness.drifts, f"the {side}'s samples drift"),
        ):
            for key in timings.keys() & compress(keyed, flagged(rows)):
                timings[key] = timings[key].adding(remark)
    like_for_like = not any(unlike.values())
    table = tabulate(before, after, timings, "stored", threshold, notes, like_for_like, peak_tolerance)
    keys = zip(table["case"], table["impl"], strict=True)
    return table.assign(
        command=pd.Series([_paired(before.get(k), after.get(k)) for k in keys], dtype="str").mask(
            lambda c: c == ""
        )
    )


def _paired(base: Row | None, head: Row | None) -> str:
    """The command that compares this row of the runs' commits, if two commits hold what was measured."""
    if not (base and head) or _differences(base, head, "torch_version"):
        return ""
    prefix = {"ours": "", "plugin": "plugin_"}.get(head["origin"])
    if prefix is None or base.get(f"{prefix}dirty") or head.get(f"{prefix}dirty"):
        return ""
    old, new = (row.get("plugin_commit" if prefix else "embedlab_commit") for row in (base, head))
    return commands.between(old, new, head) if old and new and old != new else ""


def _keyed(run: pd.DataFrame) -> dict[Key, Row]:
    if run.empty or run["run_id"].nunique() != 1:
        raise ComparisonError("each side must hold the rows of exactly one run")
    rows: list[Any] = run.astype(object).where(run.notna(), None).to_dict("records")
    for row in rows:
        row.update(label=row["run_id"], time_s=row.get("time_median_s"))
        row.update(embedlab_commit=row.get("commit"), subject=row.get("commit_subject"))
        if row.get("plugin_commit"):
            row.update(commit=row["plugin_commit"], subject=row["plugin_commit_subject"])
    return {(row["case"], row["impl"]): row for row in rows}


def _unlike_machines(base: Row, head: Row) -> list[str]:
    named = _differences(base, head, "device_name", "threads")
    return named or _differences(base, head, "hardware_fingerprint")


def _differences(base: Row, head: Row, *names: str) -> list[str]:
    unlike = [name for name in names if base.get(name) != head.get(name)]
    return [f"{name} differs ({base.get(name)} against {head.get(name)})" for name in unlike]


def _timing(base: Row, head: Row, unlike: list[str], threshold: float) -> Timing:
    if unlike:
        return Timing("inconclusive", f"time withheld: {', '.join(unlike)}")
    if base.get("input_digest") != head.get("input_digest"):
        return Timing("inconclusive", "time withheld: not the same inputs")
    if not all(row.get(name) for row in (base, head) for name in ("time_s", "time_low_s", "time_high_s")):
        return Timing("inconclusive", "a run holds no time for it")
    low = head["time_low_s"] / base["time_high_s"] / (1 + PROCESS_BIAS)
    high = head["time_high_s"] / base["time_low_s"] * (1 + PROCESS_BIAS)
    return classify(head["time_s"] / base["time_s"], low, high, threshold)
