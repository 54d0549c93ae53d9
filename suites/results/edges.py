"""What a run of the edges preset found. Its rows have no times, so it ranks nothing."""

import pandas as pd

from suites.model.cases import EDGES_PRESET
from suites.model.measurement import FAILURES, MEASURED
from suites.results import words

HEADINGS = ("Op", "Implementation", "Right", "Failed", "Not run")


def is_edges_run(rows: pd.DataFrame) -> bool:
    return bool(len(rows) and (rows["preset"] == EDGES_PRESET).all())


def answer(rows: pd.DataFrame) -> str:
    checked = f"Checked {words.count(rows['case'].nunique(), 'edge case')}, without timing."
    failed = rows[rows["status"].isin(FAILURES)].drop_duplicates(["impl", "case"])["impl"].value_counts()
    if failed.empty:
        return f"{checked} Nothing failed."
    return f"{checked} Failures: {words.listing(f'{count} of {impl}' for impl, count in failed.items())}."


def tally(rows: pd.DataFrame) -> list[tuple[str, ...]]:
    """A line under HEADINGS for each op and implementation."""
    lines = []
    for (op, impl), status in rows.groupby(["suite", "impl"], sort=False)["status"]:
        right, failed = status.isin(MEASURED).sum(), status.isin(FAILURES).sum()
        lines.append((str(op), str(impl), *map(str, (right, failed, len(status) - right - failed))))
    return lines
