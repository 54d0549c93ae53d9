"""One run, from its flags to its file."""

import hashlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import torch

import embedlab
from suites import devices, plugins, registry, selection, store
from suites.devices import Device, allocator, host
from suites.devices.cuda import USE_THE_CPU
from suites.errors import UsageError
from suites.measure.settings import Settings
from suites.runner import capacity, flags, provenance, resume, terminal
from suites.runner.dealing import deal
from suites.runner.journal import Journal
from suites.selection import Race


def plan(args: Namespace, device_type: str, device_bytes: int | None = None) -> list[Race]:
    plugins.load(args.plugin)
    races = selection.select(args, device_type, terminal.note if args.list else terminal.say, device_bytes)
    place, shares = map(int, (args.shard or "1/1").split("/"))
    return races[place - 1 :: shares]


def run(args: Namespace, journal: Journal | None) -> Path | None:
    """Measure whatever `journal` lacks, or start a run. None if this shard has no cases."""
    chosen = devices.resolve(args.device)
    names, device_type = [device.name for device in chosen], chosen[0].type
    races = plan(args, device_type, min(device.capacity() for device in chosen))
    if not races:
        return None
    stations = {name: _settings(args, name, len(names), races) for name in names}
    first = stations[names[0]]
    code = provenance.code(args.plugin)
    machines = {device.name: provenance.machine(device) for device in chosen}
    fingerprints = {
        "code": code["code_fingerprint"],
        "hardware": provenance.fingerprint(sorted({m["hardware_fingerprint"] for m in machines.values()})),
        "settings": provenance.fingerprint(first.threads, first.allocator),
        "cases": _fingerprint(races),
    }
    run_columns = code | {"preset": args.preset, "shard": args.shard, "cases_planned": len(races)}
    run_columns |= {"threads": first.threads, "allocator": first.allocator}
    if journal:
        resume.check_unchanged(journal, fingerprints)
        same = ("run_id", "started_at", "commit", "commit_time", "commit_subject", "dirty")
        run_columns |= {name: journal.table[name][0].as_py() for name in same}
        terminal.say(f"Resuming {journal.path}: {len(journal.done)} of {len(races)} cases are done.")
    else:
        _refuse_if_nothing_fits(races, chosen)
        started = datetime.now(UTC)
        run_columns |= {"run_id": store.new_run_id(started), "started_at": started}
        path = Path(args.out) / f"{run_columns['run_id']}.parquet"
        journal = Journal(path, resume.notes(args) | {"fingerprints": fingerprints}, store.to_table([]))
    if first.kernels:
        try:
            embedlab.load(device_type)  # here, where the user sees what is being built
        except embedlab.BuildError as error:
            raise UsageError(f"{error} {USE_THE_CPU}" if device_type == "cuda" else str(error)) from error

    done = journal.done
    remaining = {race.case.id: race for race in races if race.case.id not in done}
    profiles = Path(args.out).resolve() / "profiles" / str(run_columns["run_id"]) if args.profile else None
    with journal.claim(), terminal.Progress(len(races), len(done)) as progress:

        def finished(rows: list[store.Row]) -> None:
            device, race = rows[0]["device"], remaining[rows[0]["case"]]
            command = {"command": flags.rerun_command(args, stations[device], race)}
            journal.add([run_columns | machines[device] | command | row for row in rows])
            progress.advance()

        try:
            deal(list(remaining.values()), list(stations.values()), progress.start, finished, profiles)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(journal.outlook()) from None
    return journal.path


def _settings(args: Namespace, device: str, devices_in_use: int, races: Sequence[Race]) -> Settings:
    if args.allocator == "retained" and not allocator.can_retain():
        raise UsageError("--allocator retained needs glibc; use --allocator system")
    return Settings(
        device=device,
        threads=args.threads or max(1, torch.get_num_threads() // devices_in_use),
        allocator=args.allocator or ("retained" if allocator.can_retain() else "system"),
        preset=args.preset,
        plugins=tuple(args.plugin),
        kernels=any(registry.IMPLEMENTATIONS[r.case.suite][name].ours for r in races for name in r.impls),
        timeout_s=args.timeout,
    )


def _fingerprint(races: Sequence[Race]) -> str:
    state = hashlib.sha256()
    for trace in dict.fromkeys(race.case.workload.trace for race in races):
        for array in (trace.indices, trace.offsets, trace.weights) if trace else ():
            state.update(b"none" if array is None else array.tobytes())
    cases = [(race.case.id, replace(race.case.workload, trace=None), race.impls) for race in races]
    return provenance.fingerprint(cases, state.hexdigest())


def _refuse_if_nothing_fits(races: Sequence[Race], chosen: Sequence[Device]) -> None:
    device = max(chosen, key=lambda device: device.capacity())
    smallest = min((race.case for race in races), key=lambda case: capacity.device_bytes(case, device))
    if reason := capacity.refusal(smallest, device, device.capacity(), host.available_bytes()):
        raise UsageError(f"{smallest.workload.name} cannot fit in memory: {reason}. Choose a smaller shape.")
