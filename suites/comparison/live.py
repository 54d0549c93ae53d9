"""Compare two sides by running them: first what has no noise, then their times."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import median

import pandas as pd

from suites import devices
from suites.catalog import control, selection
from suites.comparison import edges, listing, sources, trailers
from suites.comparison.load import Load
from suites.comparison.pairs import Contest, time_in_pairs
from suites.comparison.sides import Side, device_of, set_up
from suites.engine.plan import Plan, SidePlan, describe
from suites.engine.process import add_second_opinion
from suites.model.cases import Task
from suites.model.config import CompareConfig, Notify
from suites.model.errors import ComparisonError
from suites.model.measurement import BASELINE, MEASURED, Row, columns
from suites.results import commands
from suites.results.acceptance import Acceptance, accept
from suites.results.comparisons import Key, tabulate
from suites.results.paired import Timing

Rows = dict[Key, Row]

_SHARED_ROOM = 0.8  # of a device's memory, for both sides' tensors; contexts and scratch take the rest


def compare(config: CompareConfig, accepted: list[Acceptance], say: Notify, progress: Notify) -> pd.DataFrame:
    device = device_of(config)
    if not config.plugin:  # the harness alone decides, so a mistake in the flags shows at once
        plans = [describe(selection.select(config, device.type, device.memory_bytes, say), device)] * 2
    with set_up(config, kernels=False) as sides:
        if config.plugin:
            plans = _plans(config, sides, say, progress)
        plans = [_worth_running(config, plan, side) for plan, side in zip(plans, sides, strict=True)]
        if not any(plan.tasks for plan in plans):
            who = "the plug-in" if config.plugin else "embedlab"
            raise ComparisonError(f"{who} enters none of these cases; name implementations with --impl")
        kernels = any(plan.only("ours").tasks for plan in plans)
        sides = [replace(side, settings=replace(side.settings, kernels=kernels)) for side in sides]
        checked = [check(side, plan, progress) for side, plan in zip(sides, plans, strict=True)]
        table = judge(config, sides, plans[1], checked, listing.changes(sides, config), progress)
    table = _with_commands(table, config)
    if config.base is None:
        return accept(table, accepted)
    return trailers.apply(table, sources.repository(), accepted)


def _with_commands(table: pd.DataFrame, config: CompareConfig) -> pd.DataFrame:
    """By commit, since a name such as HEAD moves. One row alone gets the whole budget and error rate."""
    given = {"base": config.base, "head": config.head}
    refs = [table[f"{side}_commit"].iloc[0][: commands.SHORT] for side, ref in given.items() if ref]
    rerun = commands.compare([*refs, *config.flags()])
    shared = config.flags("suite", "keywords", "impl", "peers")
    alone = [
        None
        if row["suite"] == control.NAME
        else commands.compare([*refs, *commands.one_row(dict(row)), *shared])
        for _, row in table.iterrows()
    ]
    return table.assign(rerun=rerun, command=pd.Series(alone, table.index))


def _plans(config: CompareConfig, sides: Sequence[Side], say: Notify, progress: Notify) -> list[Plan]:
    """Each side's plug-ins may register other names, so the command loads none and asks each side."""
    planned: list[SidePlan] = []
    for side in sides:
        progress(f"loading the {side.name}'s plug-ins")
        with closing(side.worker()) as worker:
            worker.wait_until_ready(math.inf)
            planned.append(worker.call("side_plan", config))
    base, head = planned
    if base.unknown & head.unknown or not (base.plan.tasks or head.plan.tasks):
        raise ComparisonError(head.refusal)
    for line in head.said:
        say(line)
    return [base.plan, head.plan]


def _worth_running(config: CompareConfig, plan: Plan, side: Side) -> Plan:
    """Rows that cannot differ would cost time, and would pass for evidence."""
    if config.two_installs:
        empty = describe([Task(case, (BASELINE,)) for case in control.CASES.values()], device_of(config))
        return Plan(
            [*plan.tasks, *empty.tasks], plan.rows | empty.rows, plan.device_bytes | empty.device_bytes
        )
    if config.impl or config.peers:
        return plan
    if not side.source.has_kernels:
        return plan.only("plugin")
    return plan if config.plugin else plan.only("ours")


def check(side: Side, plan: Plan, progress: Notify) -> Rows:
    """All that needs no clock. One worker runs at a time, so that none takes another's memory."""
    progress(f"building and loading the {side.name}")
    with closing(side.worker()) as worker:
        worker.wait_until_ready(math.inf)
        about = {"torch_version": worker.call("torch_version")}
        progress(f"checking the {side.name}'s results, bits and memory, in {len(plan.tasks)} cases")
        found = [worker.survive("check", task) for task in plan.tasks]
    rows = {}
    with closing(side.worker()) as worker:
        for task, measurements in zip(plan.tasks, found, strict=True):
            add_second_opinion(worker, task, measurements)
            for name in task.impls:
                rows[task.case.id, name] = about | plan.rows[task.case.id, name] | columns(measurements[name])
    return rows


def judge(
    config: CompareConfig,
    sides: Sequence[Side],
    plan: Plan,
    checked: Sequence[Rows],
    changes: listing.Changes,
    progress: Notify,
) -> pd.DataFrame:
    """Time what is right on both sides, and give the verdicts. `plan` is the head's."""
    base, head = rows = [{key: dict(row) for key, row in found.items()} for found in checked]
    used = sides[0].settings
    device = devices.get(used.device)
    room, others = 0 if device.exclusive else _SHARED_ROOM * device.capacity() / 2, device.other_processes(0)
    contests = {
        key: Contest(task.case, impl, sequential=plan.device_bytes[task.case.id] > room)
        for task in plan.tasks
        if not task.case.workload.edge
        for impl in task.impls
        if (key := (task.case.id, impl)) in base and {base[key]["status"], head[key]["status"]} <= {*MEASURED}
    }
    load = Load()
    time_in_pairs(sides, list(contests.values()), config.threshold, config.budget, progress)

    timings = {}
    for key, contest in contests.items():
        if contest.failure:
            index, failure = contest.failure
            rows[index][key].update(status=failure.status, reason=failure.reason)
        else:
            base[key]["time_s"], head[key]["time_s"] = map(median, contest.seconds)
            timings[key] = _beside_control(contest, list(contests.values()))
    _apply(changes, base, head, timings)
    notes = [f"Timed with --device {used.device} --threads {used.threads} --allocator {used.allocator}."]
    notes += edges.drop_unchanged(
        base, head, {task.case.id for task in plan.tasks if task.case.workload.edge}
    )
    if sequential := sum(contest.sequential for contest in contests.values()):
        why = "admits one process at a time" if device.exclusive else "does not hold both"
        notes.append(
            f"In {sequential} of {len(contests)} rows one side ran after the other: {device.name} {why}."
        )
    if drifting := sum(contest.drifts for contest in contests.values()):
        notes.append(
            f"In {drifting} of {len(contests)} rows the ratio drifts as the calls go on; see their reasons."
        )
    if others or device.other_processes(0):
        notes.append("Caution: another process had the GPU open. Rerun alone.")
    notes += [*load.cautions(), *dict.fromkeys(note for side in sides for note in side.notes), *changes.notes]
    table = tabulate(base, head, timings, "paired", config.threshold, notes, True, config.peak_tolerance)
    for side in sides:
        source = side.source
        about = {"label": source.label, "commit": source.commit, "subject": source.subject}
        about |= {"embedlab_commit": source.embedlab_commit(), "device_name": device.model}
        table = table.assign(**{f"{side.name}_{name}": value for name, value in about.items()})
    return table


def _apply(changes: listing.Changes, base: Rows, head: Rows, timings: dict[Key, Timing]) -> None:
    """Mark what only one side lists. If the harness measured it anyway, a slowdown still counts."""
    for key in changes.new & base.keys():
        # The base never claimed this row, so its failure excuses nothing.
        if base[key]["status"] not in MEASURED:
            del base[key]
    for verdict, keys, rows in (("new", changes.new, head), ("removed", changes.removed, base)):
        for key in keys:
            if timing := timings.get(key):
                marked = timing.adding(f"{verdict} in the head's list of cases")
                timings[key] = marked if timing.verdict == "slower" else replace(marked, verdict=verdict)
            elif key not in rows:
                rows[key] = {
                    "suite": key[0].partition("/")[0],
                    "case": key[0],
                    "impl": key[1],
                    "status": None,
                }


def _beside_control(contest: Contest, contests: Sequence[Contest]) -> Timing:
    """Say how much of a change the empty op shows too."""
    twin = control.CASES["forward" if contest.case.phase == "forward" else "backward"]
    empty = next((other for other in contests if other.case == twin and not other.failure), None)
    if not empty or empty is contest or contest.timing.verdict not in ("slower", "faster"):
        return contest.timing
    own, overhead = (1e6 * median(c.seconds[0]) * ((c.timing.ratio or 1) - 1) for c in (contest, empty))
    return contest.timing.adding(f"{own:+.2f} us, where the empty op moved by {overhead:+.2f} us")
