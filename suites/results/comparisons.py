"""A comparison as a table: one row per case and implementation, stored as parquet."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from suites.model.config import DEFAULT_PEAK_TOLERANCE
from suites.model.errors import ComparisonError
from suites.model.measurement import MEASURED, Row
from suites.results import largest
from suites.results.files import list_files, write_atomically
from suites.results.gates import GUARDED, bits_remark, failed_gates, status_text
from suites.results.paired import Timing
from suites.results.words import count

Key = tuple[str, str]  # case, impl

VERSION = 1
FOLDER = "comparisons"
SAME_CODE = "same code"  # the verdict where two stored runs show that a row's code has not changed
VERDICTS = ("slower", "faster", "inconclusive", "new", "removed", "same", SAME_CODE)
LARGE = 0.1  # an inconclusive change is named if it is past this and the threshold

_SIDE = {
    "label": pa.string(),
    "commit": pa.string(),
    "subject": pa.string(),
    "embedlab_commit": pa.string(),
    "device_name": pa.string(),
    "torch_version": pa.string(),
    "status": pa.string(),
    "time_s": pa.float64(),
    "peak_bytes": pa.int64(),
    "deterministic": pa.bool_(),
    "digest": pa.string(),
    "rel_error": pa.float64(),
}
SCHEMA = pa.schema(
    {
        "comparison_schema": pa.int64(),
        "comparison_id": pa.string(),
        "started_at": pa.timestamp("us", "UTC"),
        "method": pa.string(),
        "threshold": pa.float64(),
        "notes": pa.list_(pa.string()),
        "suite": pa.string(),
        "case": pa.string(),
        "impl": pa.string(),
        "verdict": pa.string(),
        "reason": pa.string(),
        "ratio": pa.float64(),
        "ratio_low": pa.float64(),
        "ratio_high": pa.float64(),
        "pairs": pa.int64(),
        "gates": pa.list_(pa.string()),
        "regression": pa.bool_(),
        "accepted": pa.list_(pa.string()),
        "command": pa.string(),
        "rerun": pa.string(),
        **{f"{side}_{name}": kind for side in ("base", "head") for name, kind in _SIDE.items()},
    }
)
_OF_A_WHOLE_SIDE = ("label", "commit", "subject", "embedlab_commit", "device_name", "torch_version")
_NOT_IN_OLD_FILES = {f"{side}_{name}" for side in ("base", "head") for name in ("subject", "embedlab_commit")}
_NOT_IN_OLD_FILES |= {"accepted", "command", "rerun"}


def tabulate(
    base: Mapping[Key, Row],
    head: Mapping[Key, Row],
    timings: Mapping[Key, Timing],
    method: str,
    threshold: float,
    notes: Sequence[str],
    like_for_like: bool = True,
    peak_tolerance: float = DEFAULT_PEAK_TOLERANCE,
) -> pd.DataFrame:
    """Join two sides' rows. `timings` covers the cases that were measured on both."""
    now = datetime.now(UTC)
    common: dict[str, Any] = {
        "comparison_schema": VERSION,
        "comparison_id": f"{now:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}",
        "started_at": now,
        "method": method,
        "threshold": threshold,
        "notes": list(notes),
    }
    for side, rows in (("base", base), ("head", head)):
        first = next(iter(rows.values()), {})
        common |= {f"{side}_{name}": first.get(name) for name in _OF_A_WHOLE_SIDE}
    joined = [
        common | _join(base.get(key), head.get(key), timings.get(key), like_for_like, peak_tolerance)
        for key in {**head, **base}
    ]
    joined.sort(key=lambda row: (not row["regression"], VERDICTS.index(row["verdict"])))
    return pa.Table.from_pylist(joined, SCHEMA).to_pandas()


def _join(
    base: Row | None, head: Row | None, timing: Timing | None, like_for_like: bool, peak_tolerance: float
) -> dict[str, Any]:
    gates = failed_gates(base, head, like_for_like, peak_tolerance) if head else {}
    remarks = list(gates.values())
    if head and timing and timing.verdict == SAME_CODE and head["origin"] not in GUARDED:
        gates = {}  # the control's bits can repeat by luck in one run and not in the next
    elif base and head and timing and not gates and (remark := bits_remark(base, head)):
        remarks.append(remark)
    timing = timing or _untimed(base, head, gated=bool(gates))
    either = head or base or {}
    row = {
        **{name: either[name] for name in ("suite", "case", "impl")},
        "verdict": timing.verdict,
        "reason": "; ".join([*remarks, timing.reason]),
        "ratio": timing.ratio,
        "ratio_low": timing.low,
        "ratio_high": timing.high,
        "pairs": timing.pairs,
        "gates": list(gates),
        "accepted": [],
        "regression": bool(gates) or timing.verdict == "slower",
    }
    for side, values in (("base", base), ("head", head)):
        if values:
            row |= {f"{side}_{name}": values.get(name) for name in _SIDE if name not in _OF_A_WHOLE_SIDE}
    return row


def _untimed(base: Row | None, head: Row | None, gated: bool) -> Timing:
    if not base:
        measured = f", where it is {status_text(head)}" if head and head["status"] and not gated else ""
        return Timing("new", f"only the head has it{measured}")
    if not head:
        return Timing("removed", "only the base has it")
    if gated:
        return Timing("inconclusive", "not timed")
    if head["status"] in MEASURED and base["status"] not in MEASURED:
        return Timing("new", f"runs now; the base is {status_text(base)}")
    if base["status"] in MEASURED and head["status"] not in MEASURED:
        return Timing("removed", f"the head is {status_text(head)}")
    return Timing("inconclusive", f"not timed: the base is {base['status']}, the head {status_text(head)}")


def has_evidence(table: pd.DataFrame) -> bool:
    """False if nothing ran on both sides, which must not pass for "no regression"."""
    both = table["base_status"].isin(MEASURED) & table["head_status"].isin(MEASURED)
    return bool(both.any() or table["gates"].map(len).any())


def unsettled(table: pd.DataFrame) -> pd.DataFrame:
    """The large changes that are still inconclusive, the slowest first."""
    limit, ratio = 1 + table["threshold"].clip(lower=LARGE), table["ratio"]
    large = (table["verdict"] == "inconclusive") & ((ratio > limit) | (ratio < 1 / limit))
    return table[large].sort_values("ratio", ascending=False)


def summary(table: pd.DataFrame) -> str:
    """The outcome in plain text. A row counts as compared if it has a time verdict or failed a gate."""
    if not has_evidence(table):
        return f"No case ran on both sides: {_counted(table['verdict'])}."
    gated, one_sided = table["gates"].map(len) > 0, table["verdict"].isin(["new", "removed"])
    timed = table["ratio"].notna() & ~one_sided
    ran = table["base_status"].isin(MEASURED) & table["head_status"].isin(MEASURED)
    rest, withheld = ~timed & ~gated, ran & ~timed & ~gated & ~one_sided

    if rest.all():
        sentences = ["No time was compared, and no gate failed"]
    else:
        regressions, verdicts = int(table["regression"].sum()), table.loc[timed, "verdict"]
        none = "No regression shown" if (verdicts == "inconclusive").any() else "No regression"
        none = "No unaccepted regression" if table["accepted"].map(len).any() else none
        details = [_counted(verdicts)] * bool(timed.any())
        for title, column in (("gates failed", "gates"), ("accepted", "accepted")):
            if len(names := table[column].explode().dropna()):
                details.append(f"{title}: {_counted(names)}")
        outcome = count(regressions, "regression") if regressions else none
        sentences = [f"{outcome} among {(~rest).sum()} compared: {'; '.join(details)}"]
    if large := len(unsettled(table)):
        sentences.append(f"Still inconclusive: {count(large, 'large change')}")
    if rest.any():
        why = table["verdict"].where(one_sided, "ok on neither side").mask(withheld, "with the time withheld")
        sentences.append(f"Not compared: {_counted(why[rest])}")
    return " ".join([". ".join(sentences) + ".", *largest.sentences(table[timed], LARGE)])


def _counted(names: pd.Series) -> str:
    counts = names.value_counts()
    order = dict.fromkeys([*VERDICTS, *counts.index])
    return ", ".join(f"{counts[name]} {name}" for name in order if name in counts)


def write_comparison(table: pd.DataFrame, out: Path) -> Path:
    path = out / FOLDER / f"{table['comparison_id'].iloc[0]}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, pa.Table.from_pandas(table, SCHEMA, preserve_index=False))
    return path


def list_comparisons(out: Path | str) -> list[Path]:
    """The comparisons stored under a results folder, newest first."""
    return list_files(Path(out) / FOLDER)[::-1]


def read_comparison(path: Path | str) -> pd.DataFrame:
    try:
        table = pq.read_table(path).to_pandas()
    except (OSError, pa.ArrowException) as error:
        raise ComparisonError(f"{path} is not readable parquet: {error}") from error
    if table.empty or not set(SCHEMA.names) - _NOT_IN_OLD_FILES <= set(table.columns):
        raise ComparisonError(f"{path} is not a stored comparison")
    if table["comparison_schema"].max() > VERSION:
        raise ComparisonError(f"{path} was written by a newer embedlab; upgrade to read it")
    return upgrade(table)


def upgrade(table: pd.DataFrame) -> pd.DataFrame:
    """With the columns that an older file lacks."""
    lacking: dict[str, Any] = {name: None for name in SCHEMA.names if name not in table}
    if "accepted" in lacking:
        lacking["accepted"] = [[]] * len(table)
    return table.assign(**lacking)
