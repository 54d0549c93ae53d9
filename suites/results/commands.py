"""The commands that settle or confirm what stored rows show, and the files that they need."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from suites.model.measurement import Row
from suites.results.words import listing

SHORT = 12  # characters of a commit's name
_FILES = {"--trace": "the trace", "--workloads": "the workloads file", "--plugin": "the plug-in"}


def compare(words: Iterable[str]) -> str:
    return f"python -m suites.compare {shlex.join(words)}"


def one_row(row: Row) -> list[str]:
    return [f"--suite={row['suite']}", "-k", row["case"], f"--impl={row['impl']}"]


def between(base: str, head: str, row: Row) -> str:
    """Compares two commits on one row of a run, measured as that run measured it."""
    stored = _words(row.get("command") or "")
    chosen = ("--suite", "--impl", "--peers")
    flags = [word for word in stored if word.startswith("--") and word.partition("=")[0] not in chosen]
    if not flags and row.get("preset"):
        flags = [f"--preset={row['preset']}"]
    return compare([base[:SHORT], head[:SHORT], *one_row(row), *flags])


def missing_files(command: str) -> str:
    """A sentence on the files that a stored `command` reads and the current folder lacks. Empty if none."""
    flags = (word.partition("=")[::2] for word in _words(command))
    lacking = [(flag, path) for flag, path in flags if flag in _FILES and not _exists(path)]
    if not lacking:
        return ""
    names = listing(f"{_FILES[flag]} {path}" for flag, path in lacking)
    unshipped = " embedlab ships no traces." * any(flag == "--trace" for flag, _ in lacking)
    return f"The command needs {names}, which {'is' if len(lacking) == 1 else 'are'} not here.{unshipped}"


def _exists(path: str) -> bool:
    try:
        return Path(path).expanduser().exists()
    except (OSError, RuntimeError):  # as for the home of a user whom this machine lacks
        return False


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []
