"""Finding columns and tables by name or by number."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from suites.inputs.traces.trace import TraceError
from suites.model.config import flag
from suites.model.traces import Source

Route = tuple[str, ...]  # a column, and the fields that lead into it
FLAGS = ("index_column", "bag_column", "weight_column")
_MOST_LISTED = 4096  # more names than this are data, such as a key for each user


def fold(name: str) -> str:
    """A name without its letter case, spacing and comment mark."""
    return "".join(name.casefold().lstrip("#% ").replace("_", " ").replace("-", " ").split())


def listing(names: Sequence[str]) -> str:
    if len(names) > 2 and not any(names):
        return f"0 to {len(names) - 1}"
    shown = (f"{i} {name[:200]!r}" if name else str(i) for i, name in enumerate(names[:_MOST_LISTED]))
    return ", ".join(shown) + f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED)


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


def choose_nested(source: Source, routes: Iterable[Route], hint: str = "") -> dict[str, Route]:
    """The same among nested fields, which are named with dots and numbered after the columns."""
    routes = sorted(dict.fromkeys(routes), key=len)
    names = [".".join(filter(None, route)) for route in routes]
    wanted = {} if source.columns == {"index": "0:"} and names[:1] == [""] else source.columns
    return {role: routes[i] for role, i in choose(wanted, names, hint).items()}


def dotted(content: dict, wanted: str) -> dict[str, Any]:
    """A dict's items, and those of the dicts in it that lie on the way to the name `wanted`."""
    keys = (k for k, value in content.items() if isinstance(value, dict) and wanted.startswith(f"{k}."))
    inner = {f"{key}.{name}": value for key in keys for name, value in content[key].items()}
    return content | (inner and dotted(inner, wanted))


def is_edges(shape: Sequence[int]) -> bool:
    return len(shape) == 2 and min(shape) == 2 and max(shape) > 3


def check_edges(source: Source, shape: Sequence[int], name: str = "") -> None:
    """A 2 x E or E x 2 array that is taken whole may hold edges or bags. `name` is its column."""
    if is_edges(shape) and not source.lines_are_bags and (name or not source.index_column):
        ids, bags, rows = (shlex.quote(name + e) for e in ((".0", ".1", ":") if name else ("0", "1", "0:")))
        raise TraceError(
            f"{name or 'it'} has {'two rows' if shape[0] == 2 else 'rows of two'}. If these hold edges, use "
            f"--index-column {ids} --bag-column {bags}; if each row is a bag, use --index-column {rows}"
        )


def refuse(source: Source, what: str, *options: str) -> None:
    """Refuse these flags if they were given; by default, those that choose columns."""
    for name in options or FLAGS:
        if getattr(source, name) is not None:
            raise TraceError(f"{flag(name)} does not apply to {what}; leave it out")
