"""Where the bits did not repeat: in which check, and through which op."""

import pandas as pd

from suites.model.measurement import MEASURED, Row
from suites.results import words

CHECKS = {
    "deterministic_repeat": "repeated calls",
    "deterministic_process": "a fresh process",
    "deterministic_threads": "other thread counts",
}


def changed(rows: pd.DataFrame) -> pd.DataFrame:
    """Those whose bits changed. Ours and plug-ins' lead. Atomic sums promise nothing, and come last."""
    rows = rows[rows["status"].isin(MEASURED) & rows["deterministic"].eq(False)]
    rank = 2 * (rows["sum_order"] == "atomic") + ~rows["origin"].isin(["ours", "plugin"])
    return rows.loc[rank.sort_values(kind="stable").index]


def failed_checks(row: Row) -> str:
    failed = [name for column, name in CHECKS.items() if pd.notna(row[column]) and not row[column]]
    return words.listing(failed or ["a check"])


def cause(row: Row) -> str:
    """The op responsible for a row of `changed`. Empty if the run does not know."""
    if pd.notna(row["varying_op"]):
        return str(row["varying_op"])
    atomic = row["sum_order"] == "atomic"
    if row["suite_kind"] == "op":
        return "the lookup itself" + ", whose sums are atomic" * atomic
    return "the lookup, whose sums are atomic" * atomic


def in_words(row: Row, place: str = "") -> str:
    """Of a row of `changed`. A `place` is said in place of its case."""
    culprit = f"The op responsible is {op}." if (op := cause(row)) else "The run does not name the op."
    place = place or f"on {row['case']}"
    return f"The bits of {row['impl']} {place} changed with {failed_checks(row)}. {culprit}"
