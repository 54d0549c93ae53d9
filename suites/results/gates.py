"""Regressions that need no statistics: failures, peak bytes, determinism, bits and accuracy."""

from suites.model.config import DEFAULT_PEAK_TOLERANCE
from suites.model.measurement import Row

GATES = ("fails", "peak", "determinism", "bits", "accuracy")
ACCURACY_FACTOR = 2
_SMALL_PEAK = 100_000  # bytes; a smaller peak gets this one's tolerance, or one scalar would fail it


def failed_gates(
    base: Row, head: Row, like_for_like: bool, peak_tolerance: float = DEFAULT_PEAK_TOLERANCE
) -> dict[str, str]:
    """Each gate that `head` fails, with what happened. Missing values are None.

    Without `like_for_like` (the same hardware and threads), only what we promise everywhere is gated.
    """
    if base["status"] != "ok":
        if head["status"] == "wrong" and base["status"] != "wrong" and head["origin"] == "ours":
            return {"fails": f"now wrong, was {base['status']}"}
        return {}
    if head["status"] != "ok":
        # A skip describes the installation; on other hardware, so may a missing kernel or a lack of memory.
        if head["status"] == "skipped" or not (like_for_like or head["status"] in ("wrong", "crashed")):
            return {}
        return {"fails": f"now {status_text(head)}"}

    gates: dict[str, str] = {}
    if not _same_inputs(base, head):
        return gates
    if like_for_like and _peak_grew(base, head, peak_tolerance):
        gates["peak"] = f"peak grew from {base['peak_bytes']:,.0f} to {head['peak_bytes']:,.0f} bytes"
    # Atomic adds repeat their bits only by luck, so gating on them would be noise.
    if head["sum_order"] == "atomic" or not (like_for_like or head["sum_order"] == "fixed"):
        return gates
    if base.get("deterministic") and head.get("deterministic") is False:
        gates["determinism"] = "no longer deterministic"
    if _bits_differ(base, head):
        gates["bits"] = "the result's bits changed"
    if _both_repeat(base, head) and _known(base, head, "rel_error"):
        before, after = base["rel_error"], head["rel_error"]
        if after > ACCURACY_FACTOR * before:
            gates["accuracy"] = f"relative error grew from {before:.2g} to {after:.2g}"
    return gates


def bits_remark(base: Row, head: Row) -> str | None:
    """What can be said about the bits of two good rows that failed no gate."""
    if not _same_inputs(base, head):
        return "the inputs differ, so memory, bits and accuracy were not compared"
    if _bits_differ(base, head):
        return "the bits differ, which is not gated here"
    return None


def status_text(row: Row) -> str:
    return f"{row['status']} ({row['reason']})" if row.get("reason") else row["status"]


def _known(base: Row, head: Row, column: str) -> bool:
    return base.get(column) is not None and head.get(column) is not None


def _peak_grew(base: Row, head: Row, tolerance: float) -> bool:
    if not _known(base, head, "peak_bytes"):
        return False
    return head["peak_bytes"] - base["peak_bytes"] > tolerance * max(base["peak_bytes"], _SMALL_PEAK)


def _same_inputs(base: Row, head: Row) -> bool:
    return base.get("input_digest") == head.get("input_digest")


def _both_repeat(base: Row, head: Row) -> bool:
    return bool(base.get("deterministic") and head.get("deterministic"))


def _bits_differ(base: Row, head: Row) -> bool:
    return _both_repeat(base, head) and _known(base, head, "digest") and base["digest"] != head["digest"]
