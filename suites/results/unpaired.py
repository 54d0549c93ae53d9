"""Compare two stored runs, with stock as the control."""

import math
from typing import Any

import pandas as pd

from suites.model.config import DEFAULT_PEAK_TOLERANCE, DEFAULT_THRESHOLD, Selection
from suites.model.errors import ComparisonError
from suites.model.measurement import BASELINE, MEASURED, Row
from suites.results import commands, steadiness, verdicts, words
from suites.results.comparisons import SAME_CODE, Key, tabulate
from suites.results.gates import GUARDED
from suites.results.paired import Timing, classify
from suites.results.ranking import geomean
from suites.results.schema import COLUMNS

_THROTTLED = "was throttled"
# What can be wrong with a row, and whether that can make it slower by any amount.
_FAULTS = (
    (steadiness.throttled, _THROTTLED, True),
    (steadiness.shared_gpu, "shared its GPU", True),
    (steadiness.is_busy, "was timed on a busy machine", True),
    (steadiness.scatters, "has samples that scatter", False),
    (steadiness.drifts, "has samples that drift", False),
)
_STOCK = ("torch_version", "cuda_version", "stock_overrides")  # the columns that say what stock's code is


def compare_runs(
    base: pd.DataFrame,
    head: pd.DataFrame,
    threshold: float = DEFAULT_THRESHOLD,
    peak_tolerance: float = DEFAULT_PEAK_TOLERANCE,
    asked: Selection | None = None,
) -> pd.DataFrame:
    """The comparison table of two runs.

    base, head      the rows of each run
    threshold       the least slowdown that counts, as a share
    peak_tolerance  how far a peak may grow, as a share
    asked           filters for the table. Stock's rows are the control even where these leave them out
    """
    whole = _keyed(base), _keyed(head)
    before, after = (_kept(rows, asked or Selection()) for rows in whole)
    shared = [key for key in after if key in before]
    unlike = {key: _unlike_machines(before[key], after[key]) for key in shared}
    withheld = {key: unlike[key] + _differences(before[key], after[key], "allocator") for key in shared}
    timed = [key for key in shared if {before[key]["status"], after[key]["status"]} <= {*MEASURED}]
    controls = {case: pair for case, _ in timed if (pair := _control(case, *whole))}
    timings = {
        key: _timing(before[key], after[key], controls.get(key[0]), withheld[key], threshold) for key in timed
    }
    notes = ["These times are unpaired, which is weaker evidence than comparing commits."]
    if causes := sorted({cause for found in withheld.values() for cause in found}):
        notes.append(f"Time verdicts are withheld: {'; '.join(causes)}. Digests still compare.")
    judged = [key for key in timed if timings[key].ratio]
    if judged and all(timings[key].verdict == SAME_CODE for key in judged):
        notes.append("Both runs timed the same code, so no change in time is a regression.")
    notes += _of_controls(controls, {case for case, _ in judged})
    for side, rows in (("base", before), ("head", after)):
        for fault in (fault for _, fault, unbounded in _FAULTS if unbounded):
            if count := sum(fault in rows[key]["faults"] for key in judged):
                notes.append(f"The {side} {fault} in {count} of {words.count(len(judged), 'row')}.")
    like_for_like = not any(unlike.values())
    table = tabulate(before, after, timings, "stored", threshold, notes, like_for_like, peak_tolerance)
    keys = zip(table["case"], table["impl"], strict=True)
    return table.assign(
        command=pd.Series([_paired(before.get(k), after.get(k)) for k in keys], dtype="str").mask(
            lambda c: c == ""
        )
    )


def _kept(rows: dict[Key, Row], asked: Selection) -> dict[Key, Row]:
    kept = {key: row for key, row in rows.items() if asked.keeps(row["suite"], *key, row["dtype"])}
    if not kept:
        raise ComparisonError(f"no row of the run {next(iter(rows.values()))['label']} matches the filters")
    return kept


def _control(case: str, before: dict[Key, Row], after: dict[Key, Row]) -> tuple[Row, Row] | None:
    """Stock's rows of the case, if both runs timed the same code of it."""
    base, head = before.get((case, BASELINE)), after.get((case, BASELINE))
    if base and head and all(row["status"] in MEASURED and row["time_s"] for row in (base, head)):
        return None if _differences(base, head, *_STOCK) else (base, head)
    return None


def _of_controls(controls: dict[str, tuple[Row, Row]], cases: set[str]) -> list[str]:
    ratios = [head["time_s"] / base["time_s"] for case, (base, head) in controls.items() if case in cases]
    notes = []
    if ratios:
        notes.append(
            f"Stock is the control: it took {words.times(geomean(pd.Series(ratios)))} as long in the head, "
            "on average. The ratios of embedlab and of plug-ins are divided by stock's on the same case."
        )
    if lacking := len(cases) - len(ratios):
        notes.append(
            f"The control is missing in {lacking} of {words.count(len(cases), 'case')}, because the runs did "
            "not both time the same stock torch. Only a large change shows there."
        )
    return notes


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
    run = run.reindex(columns=list(COLUMNS)).reset_index(drop=True)
    run = run.assign(margin=verdicts.margins(run), margin_alone=verdicts.margins_alone(run))
    rows: list[Any] = run.astype(object).where(run.notna(), None).to_dict("records")
    flags = {fault: flagged(run).to_numpy() for flagged, fault, _ in _FAULTS}
    for place, row in enumerate(rows):
        row["faults"] = [fault for fault in flags if flags[fault][place]]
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


def _is_same_code(base: Row, head: Row) -> bool:
    """Whether the runs show that nothing which this row runs has changed."""

    def same(name: str, dirty: str | None = None) -> bool:
        clean = dirty is None or base[dirty] is head[dirty] is False
        return clean and base[name] is not None and base[name] == head[name]

    if _differences(base, head, *_STOCK):
        return False
    if head["origin"] not in GUARDED:
        return True
    ours = same("code_fingerprint") or same("embedlab_commit", "dirty")
    # The fingerprint covers a plug-in's file, but not what that imports.
    theirs = head["origin"] == "ours" or same("plugin_commit", "plugin_dirty")
    return ours and theirs and not _differences(base, head, "compiler", "python_version", "driver_version")


def _timing(
    base: Row, head: Row, control: tuple[Row, Row] | None, unlike: list[str], threshold: float
) -> Timing:
    if unlike:
        return Timing("inconclusive", f"time withheld: {', '.join(unlike)}")
    if base["input_digest"] != head["input_digest"]:
        return Timing("inconclusive", "time withheld: not the same inputs")
    if not (base["time_s"] and head["time_s"]):
        return Timing("inconclusive", "a run holds no time for it")
    ratio, low, high = _interval(base, head, control if head["origin"] in GUARDED else None)
    timing = classify(ratio, low, high, threshold)
    slow = {verdicts.SLOWER: head, verdicts.FASTER: base}.get(timing.verdict)
    if _is_same_code(base, head):
        timing = Timing(SAME_CODE, "both runs timed the same code", ratio, low, high)
    elif slow and any(unbounded and fault in slow["faults"] for _, fault, unbounded in _FAULTS):
        timing = Timing("inconclusive", "the machine can explain the change", ratio, low, high)
    for side, row in (("base", base), ("head", head)):
        for fault in row["faults"]:
            why = f" ({row['throttle_reasons']})" if fault == _THROTTLED and row["throttle_reasons"] else ""
            timing = timing.adding(f"the {side} {fault}{why}")
    return timing


def _interval(base: Row, head: Row, control: tuple[Row, Row] | None) -> tuple[float, float, float]:
    """The head's time over the base's, and the ends of its interval."""
    raw = head["time_s"] / base["time_s"]
    if not control:
        reach = math.exp(math.hypot(base["margin_alone"], head["margin_alone"]))
        return raw, raw / reach, raw * reach
    ratio = raw * control[0]["time_s"] / control[1]["time_s"]
    own = math.hypot(base["margin"], head["margin"])
    reach = math.exp(math.hypot(own, *(row["margin"] for row in control)))
    # A change must show in the row's own time too, or a stray time of stock's would make one.
    return ratio, min(ratio / reach, raw / math.exp(own)), max(ratio * reach, raw * math.exp(own))
