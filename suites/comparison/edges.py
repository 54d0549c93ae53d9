"""The edge cases in a comparison. There are hundreds, so its report keeps only those that fail a gate."""

from collections.abc import Collection

from suites.model.measurement import FAILURES, Row
from suites.results.comparisons import Key
from suites.results.gates import GUARDED, failed_gates
from suites.results.words import count


def drop_unchanged(base: dict[Key, Row], head: dict[Key, Row], edges: Collection[str]) -> list[str]:
    """Removes the edge cases' other rows, unless the comparison has no other cases. Returns its notes."""
    keys = {*base, *head}
    if not edges or all(case in edges for case, _ in keys):
        return []
    still_failing = 0
    for key in (key for key in keys if key[0] in edges):
        if key in head and failed_gates(base.get(key), head[key], True):
            continue
        base.pop(key, None)
        row = head.pop(key, {})
        still_failing += row.get("status") in FAILURES and row["origin"] in GUARDED
    note = f"Also checked {count(len(edges), 'edge case')}, without timing. Only new failures are listed."
    old = f" Failing on both sides: {count(still_failing, 'row')}, which --preset edges lists."
    return [note + old * bool(still_failing)]
