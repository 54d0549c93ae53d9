"""One run, from what was asked for to its file."""

import hashlib
import shlex
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path

import torch

import embedlab
from suites import devices, results
from suites.catalog import registry, selection
from suites.devices import Device, allocator, host
from suites.engine import capacity, provenance
from suites.model.cases import Task
from suites.model.config import Notify, RunConfig, Settings, as_flags
from suites.model.errors import UsageError, with_advice
from suites.model.measurement import Commit, Measurement, Row, Run
from suites.runner import resume
from suites.runner.device_workers import DeviceWorkers
from suites.runner.distribution import distribute
from suites.runner.journal import Journal
from suites.runner.retiming import Retimer

_EDGE_ROWS_PER_SAVE = 200  # rewriting the file costs many times what an edge case does


def plan(config: RunConfig, say: Notify) -> tuple[list[Device], list[Task]]:
    chosen = devices.resolve(config.device)
    tasks = selection.select(config, chosen[0].type, min(device.memory_bytes for device in chosen), say)
    place, shares = map(int, (config.shard or "1/1").split("/"))
    return chosen, tasks[place - 1 :: shares]


def run(
    config: RunConfig,
    journal: Journal | None,
    say: Notify,
    progress: Callable[[int, int, str], object],
    first: Sequence[str] = (),
    seconds: float | None = None,
) -> Path | None:
    """Measure whatever `journal` lacks, or start a run. None if this shard has no cases.

    The cases whose ids are in `first` run first, in that order. After `seconds` it raises TimeoutError.
    """
    chosen, tasks = plan(config, say)
    if not tasks:
        return None
    threads = config.threads or max(1, torch.get_num_threads() // len(chosen))
    heap, kernels = allocator.choose(config.allocator), any(map(selection.ours, tasks))
    software, machines = provenance.software(config.plugin), {d.name: provenance.machine(d) for d in chosen}
    fingerprints = {
        "code": software.code_fingerprint,
        "hardware": provenance.fingerprint(sorted({m.hardware_fingerprint for m in machines.values()})),
        "settings": provenance.fingerprint(threads, heap),
        "cases": _fingerprint(tasks),
    }
    if journal:
        resume.check_unchanged(journal, fingerprints)
        (stored,) = journal.table.slice(0, 1).to_pylist()
        run_id, started = stored["run_id"], stored["started_at"]
        commit = Commit(*(stored[column.name] for column in fields(Commit)))
        say(f"Resuming {journal.path}: {len(journal.done)} of {len(tasks)} cases are done.")
    else:
        _refuse_if_nothing_fits(tasks, chosen)
        run_id, commit = results.new_run_id(started := datetime.now(UTC)), provenance.commit(config.plugin)
        notes = resume.notes(config) | {"fingerprints": fingerprints}
        journal = Journal(Path(config.out) / f"{run_id}.parquet", notes, results.to_table([]))
    if kernels:
        try:
            embedlab.load(chosen[0].type)  # here, where the user sees what is being built
        except embedlab.BuildError as error:
            raise UsageError(with_advice(error, chosen[0].name)) from error

    about = Run(run_id, started, config.preset, config.shard, len(tasks), threads, heap), commit, software

    unsaved: list[Row] = []

    def save() -> None:
        rows, unsaved[:] = list(unsaved), []
        if rows:
            journal.add(rows)

    def finished(task: Task, device: str, found: dict[str, Measurement]) -> None:
        command = _rerun_command(replace(config, device=device, threads=threads, allocator=heap), task)
        rows = [registry.row(task.case, name, *about, machines[device], found[name]) for name in task.impls]
        unsaved.extend({"schema_version": results.SCHEMA_VERSION, "command": command, **row} for row in rows)
        if not task.case.workload.edge or len(unsaved) >= _EDGE_ROWS_PER_SAVE:
            save()

    done, profiles = journal.done, (Path(config.out).resolve(), run_id) if config.profile else None
    numbers, waiting = count(len(done) + 1), [task for task in tasks if task.case.id not in done]
    waiting.sort(key=lambda task: first.index(task.case.id) if task.case.id in first else len(first))
    settings = (threads, heap, config.preset, config.plugin, kernels, config.timeout)
    imports = sorted({name for task in tasks for name in registry.SUITES[task.case.suite].slow_imports})
    teams = [DeviceWorkers(Settings(name, *settings), len(chosen), profiles, imports) for name in machines]
    retimer = Retimer(
        journal,
        tasks,
        config.retime_share,
        lambda: provenance.software(config.plugin) == software,
        partial(progress, len(tasks), len(tasks)),
        say,
    )

    def started_on(task: Task) -> None:
        progress(next(numbers), len(tasks), task.case.id)

    with journal.claim():
        try:
            distribute(waiting, teams, started_on, finished, retimer.run, seconds)
        except KeyboardInterrupt:
            save()
            raise KeyboardInterrupt(journal.outlook()) from None
        finally:
            save()
    return journal.path


def _rerun_command(config: RunConfig, task: Task) -> str:
    """Runs this task again, from the folder where the run was started."""
    case = task.case
    words = [f"--preset={config.preset}", f"--suite={case.suite}", "-k", case.id, f"--dtype={case.dtype}"]
    words += [f"--impl={','.join(task.impls)}"] if config.impl else ["--peers"] * config.peers
    words += [*config.workload_flags(), *(f"--plugin={path}" for path in config.plugin)]
    words += as_flags({name: getattr(config, name) for name in ("seed", "device", "threads", "allocator")})
    return f"python -m suites.run {shlex.join(words)}"


def _fingerprint(tasks: Sequence[Task]) -> str:
    state = hashlib.sha256()
    for data in dict.fromkeys(data for task in tasks for data in task.case.workload.data()):
        for array in (data.indices, data.offsets, data.weights):
            state.update(b"none" if array is None else array.tobytes())
    cases = [(task.case.id, task.case.workload.without_data(), task.impls) for task in tasks]
    return provenance.fingerprint(cases, state.hexdigest())


def _refuse_if_nothing_fits(tasks: Sequence[Task], chosen: Sequence[Device]) -> None:
    device = max(chosen, key=lambda device: device.capacity())
    cases = [task.case for task in tasks]
    if cases[0].workload.source != "preset":  # a study that cuts the user's shape down does not stand for it
        whole = max(case.workload.lookups for case in cases)
        cases = [case for case in cases if case.workload.lookups == whole]
    smallest = min(cases, key=lambda case: capacity.device_bytes(case, device))
    if reason := capacity.refusal(smallest, device, device.capacity(), host.available_bytes()):
        raise UsageError(f"{smallest.workload.name} cannot fit in memory: {reason}. Choose a smaller shape.")
