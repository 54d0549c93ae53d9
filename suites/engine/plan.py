"""What the code in this process can measure. With plug-ins, each side of a comparison has its own answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from suites.catalog import registry, selection
from suites.devices import Device
from suites.engine import capacity
from suites.model.cases import Task
from suites.model.config import Selection
from suites.model.errors import UsageError
from suites.model.measurement import Row


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[Task] = ()
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)  # by case and implementation; unmeasured
    device_bytes: dict[str, int] = field(default_factory=dict)  # by case

    def only(self, *origins: str) -> "Plan":
        rows = {key: row for key, row in self.rows.items() if row["origin"] in origins}
        tasks = [
            Task(t.case, tuple(name for name in t.impls if (t.case.id, name) in rows)) for t in self.tasks
        ]
        return replace(self, tasks=[task for task in tasks if task.impls], rows=rows)


@dataclass(frozen=True)
class SidePlan:
    """A side's plan, and what it has to say of the request."""

    plan: Plan
    said: list[str]
    unknown: set[str]  # names of --impl and --suite that this side lacks
    refusal: str | None  # why it cannot do the whole request


def describe(tasks: Sequence[Task], device: Device) -> Plan:
    rows = {(task.case.id, name): registry.row(task.case, name) for task in tasks for name in task.impls}
    return Plan(tasks, rows, {task.case.id: capacity.device_bytes(task.case, device) for task in tasks})


def for_side(asked: Selection, device: Device) -> SidePlan:
    """As much of the request as the plug-ins that are loaded allow: the other side may have the rest."""
    impls = [name for name in asked.impl if any(name in names for names in registry.IMPLEMENTATIONS.values())]
    suites = [name for name in asked.suite if name in registry.SUITES]
    unknown, refusal = {*asked.impl, *asked.suite} - {*impls, *suites}, None
    attempts = [replace(asked, plugin=())]
    if unknown and bool(impls) == bool(asked.impl) and bool(suites) == bool(asked.suite):
        attempts.append(replace(asked, plugin=(), impl=impls, suite=suites))
    said: list[str] = []
    for attempt in attempts:
        try:
            tasks = selection.select(attempt, device.type, device.memory_bytes, said.append)
        except UsageError as error:
            refusal = refusal or str(error)
        else:
            return SidePlan(describe(tasks, device), said, unknown, refusal)
    return SidePlan(Plan(), said, unknown, refusal)
