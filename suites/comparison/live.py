"""Compare two sides by running them: first what has no noise, then their times."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import pandas as pd

from suites.comparison import control
from suites.comparison.catalogue import Changes
from suites.comparison.launcher import ProcessFailed
from suites.comparison.pairs import Contest, race
from suites.comparison.sides import Harness, Side
from suites.comparison.statistics import Timing
from suites.comparison.table import Key, tabulate
from suites.runner import provenance
from suites.selection import Race
from suites.store import Row

Rows = dict[Key, Row]


def examine(
    harness: Harness, sides: Sequence[Side], races: Sequence[Race], progress: Callable[[str], object]
) -> list[Rows]:
    """Each side's untimed facts. The first processes also build the kernels."""
    progress("building and loading both sides")
    with harness.processes(sides, building=True) as processes:
        versions = [process.call("torch_version", timeout=harness.settings.timeout) for process in processes]
    device_name = provenance.machine(harness.settings.device)["device_name"]
    about = [{"torch_version": version, "device_name": device_name} for version in versions]
    rows: list[Rows] = [{}, {}]
    entries = [(entry.case, impl) for entry in races for impl in entry.impls]
    for case, impl in entries:
        for side, found, machine in zip(sides, rows, about, strict=True):
            names = {"suite": case.suite, "case": case.id, "impl": impl}
            found[case.id, impl] = (
                machine | names | {"label": side.source.label, "commit": side.source.commit}
            )

    # The second round, in other processes, only asks whether the bits repeat there.
    for method, what in (("facts", "results, bits and memory"), ("digest", "bits in fresh processes")):
        progress(f"checking {what}, {len(entries)} to compare")
        waiting = entries[::-1]
        while waiting:
            with harness.processes(sides) as processes:
                healthy = True
                while waiting and healthy:
                    case, impl = waiting.pop()
                    asked = [
                        (process, row)
                        for process, found in zip(processes, rows, strict=True)
                        if (row := found[case.id, impl]).get("status", "ok") == "ok"
                    ]
                    for process, _ in asked:
                        process.send(method, case, impl)
                    for process, row in asked:
                        try:
                            _record(row, process.receive(harness.settings.timeout))
                        except ProcessFailed as error:
                            row.update(error.row)
                            healthy &= row["status"] in ("unsupported", "skipped")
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
    contests = {
        key: Contest(entry.case, impl)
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
