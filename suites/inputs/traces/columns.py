"""Finding columns and tables by name or by number."""

from collections.abc import Sequence

from suites.inputs.traces.trace import TraceError
from suites.model.traces import Source


def fold(name: str) -> str:
    """A name without its letter case, spacing and comment mark."""
    return "".join(name.casefold().lstrip("#% ").replace("_", " ").replace("-", " ").split())


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = [f"{number} {name[:40]!r}" if name else str(number) for number, name in enumerate(names[:most])]
    return ", ".join(shown) + (f" ... {len(names) - 1}" if len(names) > most else "")


def find(flag: str, wanted: str, names: Sequence[str]) -> int:
    if wanted.isdecimal():
        found = [int(wanted)] if int(wanted) < len(names) else []
    else:
        found = [i for i, name in enumerate(names) if name == wanted]
        found = found or [i for i, name in enumerate(names) if name and fold(name) == fold(wanted)]
    if not found:
        raise TraceError(f"{flag} {wanted!r} is not in the file, which has {listing(names)}")
    if len(found) > 1:
        raise TraceError(f"{flag} {wanted!r} matches numbers {found[0]} and {found[1]}; give the number")
    return found[0]


def choose(source: Source, names: Sequence[str]) -> dict[str, int]:
    """The position of each role's column."""
    columns = source.columns
    if "index" not in columns and len(names) != 1:
        raise TraceError(f"say which column holds the ids with --index-column: {listing(names)}")
    return {role: find(f"--{role}-column", name, names) for role, name in ({"index": "0"} | columns).items()}


def refuse_columns(source: Source, what: str) -> None:
    for role in source.columns:
        raise TraceError(f"--{role}-column does not apply to {what}")


def refuse_table(source: Source) -> None:
    if source.table is not None:
        raise TraceError("--table does not apply: the file holds one table's lookups")
