"""From what the user asked for to the tasks that it means."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from suites.catalog import plugins, registry
from suites.inputs import custom, replay, survey, team
from suites.model.cases import DTYPE_BYTES, EDGES_PRESET, Case, Request, Task, Workload
from suites.model.config import DEFAULT_SEED, Notify, Selection
from suites.model.errors import UsageError
from suites.model.measurement import BASELINE


def select(
    asked: Selection, device_type: str, device_bytes: int | None = None, say: Notify = lambda text: None
) -> list[Task]:
    """The tasks in running order. `say` hears what a trace held."""
    registry.load()
    plugins.load(asked.plugin)
    _check_known("--suite", asked.suite, registry.SUITES)
    _check_known("--dtype", asked.dtype, DTYPE_BYTES)
    _check_known("--impl", asked.impl, {name for s in registry.IMPLEMENTATIONS.values() for name in s})
    request = Request(asked.preset, device_type, None, device_bytes)
    listed = list(_listed(asked, request, say))
    if asked.adds_edges:
        listed += _edges({case.suite for case in listed}, request)
    cases = {case.id: case for each in listed for case in _in_dtypes(each, asked.dtype)}
    tasks = [Task(case, impls) for case in cases.values() if (impls := entrants(asked, case))]
    if not tasks:
        among = asked.workloads or (asked.trace if asked.replay else f"the {asked.preset} preset")
        raise UsageError(f"no case of {among} matches these filters; --list shows the ids")
    return tasks


def ours(task: Task) -> tuple[str, ...]:
    return tuple(name for name in task.impls if registry.IMPLEMENTATIONS[task.case.suite][name].ours)


def _listed(asked: Selection, request: Request, say: Notify) -> Iterator[Case]:
    if asked.preset == "survey" and (stray := asked.workload_flags()):
        raise UsageError(f"the survey draws its own shapes, so it cannot go with {stray[0]}")
    if asked.preset == EDGES_PRESET and (stray := asked.workload_flags()):
        raise UsageError(f"the edge cases have their own shapes, so they cannot go with {stray[0]}")
    if asked.preset != "survey" and asked.seed is not None:
        raise UsageError("--seed draws the shapes of --preset survey; other presets have fixed ones")
    if asked.preset == EDGES_PRESET:
        yield from _edges(asked.suite or registry.SUITES, request)
        return
    if asked.workloads is not None:
        if stray := replace(asked, workloads=None).workload_flags():
            raise UsageError(f"--workloads names its own shapes and traces, so it cannot go with {stray[0]}")
        yield from team.read(asked.workloads, say)
        return
    if asked.replay:
        yield from replay.cases(asked, say)
        return
    loads: Sequence[Workload | None] = custom.workloads(asked, say) or [None]
    for suite in (registry.SUITES[name] for name in registry.SUITES if name in (asked.suite or [name])):
        for load in loads:
            if not (load and load.tables) or suite.many_tables:
                yield from _of_preset(suite, replace(request, workload=load), asked)
            elif asked.suite:
                raise UsageError(
                    f"--table all is for training_step; {suite.name} takes one table, as in --table 0"
                )


def _edges(names: Collection[str], request: Request) -> Iterator[Case]:
    for name, suite in registry.SUITES.items():
        if name in names and suite.edges:
            yield from suite.edges.cases(request)


def _of_preset(suite: registry.Suite, request: Request, asked: Selection) -> Iterable[Case]:
    if request.preset == "survey":
        seed = DEFAULT_SEED if asked.seed is None else asked.seed
        return suite.surveyed(survey.Survey(seed, request.device_type))
    if suite.by_name_only and not asked.suite:
        return ()
    if request.preset == "gate":
        request = replace(request, preset="smoke")
        large = list(suite.memory_bound(request))
        if suite.kind == "study" and not (large or asked.suite):  # it would repeat the ops' kernels
            return ()
        return [*suite.cases(request), *(() if request.workload else large)]
    return suite.cases(request)


def _in_dtypes(case: Case, dtypes: Sequence[str]) -> list[Case]:
    if not dtypes:
        return [case]
    return [replace(case, dtype=dtype) for dtype in dtypes if dtype in registry.SUITES[case.suite].dtypes]


def entrants(asked: Selection, case: Case) -> tuple[str, ...]:
    # The peers' adapters are written for the timed shapes alone.
    peers = (asked.peers or asked.impl or asked.preset == "full") and not case.workload.edge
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
