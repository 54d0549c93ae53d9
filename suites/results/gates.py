"""Regressions that need no statistics: failures, peak bytes, determinism, bits and accuracy."""

from suites.model.config import DEFAULT_PEAK_TOLERANCE
from suites.model.measurement import FAILURES, MEASURED, NOT_RUN, Row

GATES = ("fails", "peak", "determinism", "bits", "accuracy")
GUARDED = ("ours", "plugin")  # the origins whose code a commit changes
ACCURACY_FACTOR = 2
_ATOMIC_FACTOR = 10  # the error of an atomic sum varies severalfold between runs of the same code
_SMALL_PEAK = 100_000  # bytes; a smaller peak gets this one's tolerance, or one scalar would fail it


def failed_gates(
    base: Row | None, head: Row, like_for_like: bool, peak_tolerance: float = DEFAULT_PEAK_TOLERANCE
) -> dict[str, str]:
    """Each gate that `head` fails, with what happened. A new row has no `base`. Missing values are None.

    Without `like_for_like` (the same hardware and threads), only what we promise everywhere is gated.
    """
    if not base or base["status"] not in MEASURED:
        return _newly_failing(base, head, like_for_like)
    if head["status"] not in MEASURED:
        if head["status"] == "skipped" or _may_be_the_hardware(head, like_for_like):
            return {}  # a skip describes the installation
        return {"fails": f"now {status_text(head)}"}

    gates: dict[str, str] = {}
    if not _same_inputs(base, head):
        return gates
    # With much the same error, only the check has changed: older runs called such rows ok.
    if (base["status"], head["status"]) == ("ok", "inexact") and like_for_like and _error_grew(base, head):
        return {"fails": f"now {status_text(head)}"}
    if like_for_like and _peak_grew(base, head, peak_tolerance):
        gates["peak"] = f"peak grew from {base['peak_bytes']:,.0f} to {head['peak_bytes']:,.0f} bytes"
    # Atomic adds repeat their bits only by luck, so gating on them would be noise.
    if head["sum_order"] == "atomic" or not (like_for_like or head["sum_order"] == "fixed"):
        return gates
    if base.get("deterministic") and head.get("deterministic") is False:
        gates["determinism"] = "no longer deterministic"
    if _bits_differ(base, head):
        gates["bits"] = "the result's bits changed"
    if _both_repeat(base, head) and _error_grew(base, head):
        gates["accuracy"] = f"relative error grew from {base['rel_error']:.2g} to {head['rel_error']:.2g}"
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


def _newly_failing(base: Row | None, head: Row, like_for_like: bool) -> dict[str, str]:
    """For a row that never worked. It may decline its case, or fail as it did before, but not fail anew."""
    status = head["status"]
    if head.get("origin") not in GUARDED or (base and base["status"] == status):
        return {}
    # A case that was too large to start says nothing of its implementations.
    used_up_memory = status == "out_of_memory" and not (head.get("reason") or "").startswith(NOT_RUN)
    if not (status in FAILURES or used_up_memory) or _may_be_the_hardware(head, like_for_like):
        return {}
    return {"fails": f"now {status_text(head)}, was {base['status']}" if base else status_text(head)}


def _may_be_the_hardware(head: Row, like_for_like: bool) -> bool:
    """Other hardware may lack a kernel, the memory or the speed."""
    return not like_for_like and head["status"] not in ("wrong", "crashed")


def _known(base: Row, head: Row, column: str) -> bool:
    return base.get(column) is not None and head.get(column) is not None


def _peak_grew(base: Row, head: Row, tolerance: float) -> bool:
    if not _known(base, head, "peak_bytes"):
        return False
    return head["peak_bytes"] - base["peak_bytes"] > tolerance * max(base["peak_bytes"], _SMALL_PEAK)


def _error_grew(base: Row, head: Row) -> bool:
    factor = _ATOMIC_FACTOR if head["sum_order"] == "atomic" else ACCURACY_FACTOR
    return _known(base, head, "rel_error") and head["rel_error"] > factor * base["rel_error"]


def _same_inputs(base: Row, head: Row) -> bool:
    return base.get("input_digest") == head.get("input_digest")


def _both_repeat(base: Row, head: Row) -> bool:
    return bool(base.get("deterministic") and head.get("deterministic"))


def _bits_differ(base: Row, head: Row) -> bool:
    return _both_repeat(base, head) and _known(base, head, "digest") and base["digest"] != head["digest"]
