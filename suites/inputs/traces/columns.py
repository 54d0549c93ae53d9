"""Finding columns and tables by name or by number."""

from collections.abc import Sequence

from suites.inputs.traces.trace import TraceError
from suites.model.config import flag
from suites.model.traces import Source


def fold(name: str) -> str:
    """A name without its letter case, spacing and comment mark."""
    return "".join(name.casefold().lstrip("#% ").replace("_", " ").replace("-", " ").split())


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = [f"{number} {name[:40]!r}" if name else str(number) for number, name in enumerate(names[:most])]
    return ", ".join(shown) + (f" ... {len(names) - 1}" if len(names) > most else "")


def find(option: str, wanted: str, names: Sequence[str]) -> int:
    if wanted.isdecimal():
        found = [int(wanted)] if int(wanted) < len(names) else []
    else:
        found = [i for i, name in enumerate(names) if name == wanted]
        found = found or [i for i, name in enumerate(names) if name and fold(name) == fold(wanted)]
    if not found:
        raise TraceError(f"{option} {wanted!r} is not in the file, which has {listing(names)}")
    if len(found) > 1:
        raise TraceError(f"{option} {wanted!r} matches numbers {found[0]} and {found[1]}; give the number")
    return found[0]


def choose(wanted: dict[str, str], names: Sequence[str], hint: str = "") -> dict[str, int]:
    """The position of each role's column."""
    if "index" not in wanted and len(names) != 1:
        raise TraceError(f"say which column holds the ids with --index-column: {listing(names)}{hint}")
    return {role: find(f"--{role}-column", name, names) for role, name in ({"index": "0"} | wanted).items()}


def refuse(source: Source, what: str, *options: str) -> None:
    """Refuse these flags if they were given; by default, those that choose columns."""
    for name in options or ("index_column", "bag_column", "weight_column"):
        if getattr(source, name) is not None:
            raise TraceError(f"{flag(name)} does not apply to {what}; leave it out")
