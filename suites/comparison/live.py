"""Compare two sides by running them: first what has no noise, then their times."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import pandas as pd

from suites import devices
from suites.comparison import control
from suites.comparison.catalogue import Changes
from suites.comparison.launcher import ProcessFailed
from suites.comparison.pairs import Contest, race
from suites.comparison.sides import Harness, Side
from suites.comparison.statistics import Timing
from suites.comparison.table import Key, tabulate
from suites.runner import capacity
from suites.selection import Race
from suites.store import Row

Rows = dict[Key, Row]

_SHARED_ROOM = 0.8  # of a device's memory, for both sides' tensors; contexts and scratch take the rest


def examine(
    harness: Harness, sides: Sequence[Side], races: Sequence[Race], progress: Callable[[str], object]
) -> list[Rows]:
    """Each side's untimed facts, one side after the other, so that neither takes the other's memory."""
    progress("building and loading both sides")
    device_name = devices.get(harness.settings.device).describe()["device_name"]
    entries = [(entry.case, impl) for entry in races for impl in entry.impls]
    rows: list[Rows] = []
    for side in sides:
        with harness.processes([side], building=True) as (process,):
            version = process.call("torch_version", timeout=harness.settings.timeout)
        about = {"torch_version": version, "device_name": device_name}
        about |= {"label": side.source.label, "commit": side.source.commit}
        rows.append(
            {(c.id, impl): about | {"suite": c.suite, "case": c.id, "impl": impl} for c, impl in entries}
        )

    # The second round, in other processes, only asks whether the bits repeat there.
    for method, what in (("facts", "results, bits and memory"), ("digest", "bits in fresh processes")):
        progress(f"checking {what}, {len(entries)} to compare")
        for side, found in zip(sides, rows, strict=True):
            waiting = [
                (c, impl) for c, impl in entries[::-1] if found[c.id, impl].get("status", "ok") == "ok"
            ]
            while waiting:
                with harness.processes([side]) as (process,):
                    while waiting:
                        case, impl = waiting.pop()
                        row = found[case.id, impl]
                        try:
                            _record(row, process.call(method, case, impl, timeout=harness.settings.timeout))
                        except ProcessFailed as error:
                            row.update(error.row)
                            if row["status"] not in ("unsupported", "skipped"):
                                break
    return rows


def _record(row: Row, found: Row) -> None:
    if "status" in found:
        row.update(found)
    elif found["digest"] != row["digest"]:
        row["deterministic"] = False


def compare_sides(
    harness: Harness,
    sides: Sequence[Side],
    races: Sequence[Race],
    examined: Sequence[Rows],
    changes: Changes,
    *,
    threshold: float,
    budget_s: float,
    progress: Callable[[str], object],
) -> pd.DataFrame:
    base, head = rows = [{key: dict(row) for key, row in found.items()} for found in examined]
    device = devices.get(harness.settings.device)
    room, others = _SHARED_ROOM * device.capacity(), device.other_processes(0)
    contests = {
        key: Contest(
            entry.case, impl, device.exclusive or 2 * capacity.device_bytes(entry.case, device) > room
        )
        for entry in races
        for impl in entry.impls
        if base[key := (entry.case.id, impl)]["status"] == head[key]["status"] == "ok"
    }
    race(harness, sides, list(contests.values()), threshold, budget_s, progress)

    timings = {}
    for key, contest in contests.items():
        if contest.failure:
            side, failure = contest.failure
            rows[side][key].update(failure)
        else:
            base[key]["time_s"], head[key]["time_s"] = map(median, contest.seconds)
            timings[key] = _beside_control(contest, list(contests.values()))
    _apply(changes, base, head, timings)
    used = harness.settings
    notes = [f"Timed with --device {used.device} --threads {used.threads} --allocator {used.allocator}."]
    if apart := sum(contest.apart for contest in contests.values()):
        why = "it admits one process at a time" if device.exclusive else "its memory does not hold both"
        notes.append(
            f"In {apart} of {len(contests)} rows one side ran after the other on {device.name}: {why}."
        )
    if others or device.other_processes(0):
        notes.append("Caution: another process had the GPU open. Rerun alone.")
    return tabulate(base, head, timings, method="paired", threshold=threshold, notes=[*notes, *changes.notes])


def _apply(changes: Changes, base: Rows, head: Rows, timings: dict[Key, Timing]) -> None:
    """Mark what only one side lists. If the harness measured it anyway, a slowdown still counts."""
    for verdict, keys, rows in (("new", changes.new, head), ("removed", changes.removed, base)):
        for key in keys:
            if timing := timings.get(key):
                marked = timing.adding(f"{verdict} in the head's list of cases")
                timings[key] = marked if timing.verdict == "slower" else replace(marked, verdict=verdict)
            elif key not in rows:
                rows[key] = {"suite": key[0].partition("/")[0], "case": key[0], "impl": key[1]}


def _beside_control(contest: Contest, contests: Sequence[Contest]) -> Timing:
    """Say how much of a change the empty op shows too."""
    twin = control.CASES["forward" if contest.case.phase == "forward" else "backward"]
    empty = next((other for other in contests if other.case is twin and not other.failure), None)
    if not empty or empty is contest or contest.timing.verdict not in ("slower", "faster"):
        return contest.timing
    own, overhead = (1e6 * median(c.seconds[0]) * ((c.timing.ratio or 1) - 1) for c in (contest, empty))
    return contest.timing.adding(f"{own:+.2f} us, where the empty op moved by {overhead:+.2f} us")
