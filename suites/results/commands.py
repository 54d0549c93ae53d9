"""The `suites.compare` commands that settle or confirm what stored rows show."""

import shlex
from collections.abc import Iterable

from suites.model.measurement import Row

SHORT = 12  # characters of a commit's name


def compare(words: Iterable[str]) -> str:
    return f"python -m suites.compare {shlex.join(words)}"


def one_row(row: Row) -> list[str]:
    return [f"--suite={row['suite']}", "-k", row["case"], f"--impl={row['impl']}"]


def between(base: str, head: str, row: Row) -> str:
    """Compares two commits on one row of a run, measured as that run measured it."""
    try:
        stored = shlex.split(row.get("command") or "")
    except ValueError:
        stored = []
    chosen = ("--suite", "--impl", "--peers")
    flags = [word for word in stored if word.startswith("--") and word.partition("=")[0] not in chosen]
    if not flags and row.get("preset"):
        flags = [f"--preset={row['preset']}"]
    return compare([base[:SHORT], head[:SHORT], *one_row(row), *flags])
