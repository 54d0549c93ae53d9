"""From what the user asked for to the tasks that it means."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from suites.catalog import plugins, registry
from suites.inputs import custom
from suites.model.cases import DTYPE_BYTES, Case, Request, Task
from suites.model.config import Say, Selection
from suites.model.errors import UsageError
from suites.model.measurement import BASELINE


def select(
    asked: Selection, device_type: str, device_bytes: int | None = None, say: Say = lambda text: None
) -> list[Task]:
    """The tasks in running order. `say` hears what a trace held."""
    registry.load()
    plugins.load(asked.plugin)
    _check_known("--suite", asked.suite, registry.SUITES)
    _check_known("--dtype", asked.dtype, DTYPE_BYTES)
    _check_known("--impl", asked.impl, {name for s in registry.IMPLEMENTATIONS.values() for name in s})
    request = Request(asked.preset, device_type, custom.workload(asked, say), device_bytes)
    cases = {case.id: case for case in _cases(asked, request)}
    tasks = [Task(case, impls) for case in cases.values() if (impls := _impls(asked, case))]
    if not tasks:
        raise UsageError(f"no case of the {asked.preset} preset matches these filters; --list shows the ids")
    return tasks


def ours(task: Task) -> tuple[str, ...]:
    return tuple(name for name in task.impls if registry.IMPLEMENTATIONS[task.case.suite][name].ours)


def _cases(asked: Selection, request: Request) -> Iterator[Case]:
    for suite in (registry.SUITES[name] for name in registry.SUITES if name in (asked.suite or [name])):
        if request.workload and request.workload.tables and not suite.many_tables:
            if asked.suite:
                raise UsageError(
                    f"--table all is for training_step; {suite.name} takes one table, as in --table 0"
                )
            continue
        for listed in suite.cases(request):
            for dtype in [d for d in asked.dtype if d in suite.dtypes] if asked.dtype else [listed.dtype]:
                yield replace(listed, dtype=dtype)


def _impls(asked: Selection, case: Case) -> tuple[str, ...]:
    peers = asked.peers or asked.impl or asked.preset == "full"
    chosen = [
        impl.name
        for impl in registry.IMPLEMENTATIONS.get(case.suite, {}).values()
        if asked.keeps(case.suite, case.id, impl.name) and (peers or not impl.peer) and impl.enters(case)
    ]
    return tuple(sorted(chosen, key=lambda name: name != BASELINE))


def _check_known(flag: str, given: Sequence[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UsageError(f"{flag}: unknown name {name!r}; choose from {', '.join(sorted(known))}")
