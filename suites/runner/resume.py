"""Finding the run that --resume finishes, and the flags that it had."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from suites.model.config import RunConfig, flag
from suites.model.errors import UsageError
from suites.runner.journal import Journal, journals

_FREE = ("out", "resume", "timeout")  # these may differ from the first attempt's
_WHAT = {
    "code": "the code has changed (embedlab, a plug-in or torch)",
    "hardware": "the hardware has changed",
    "settings": "the threads or the allocator have changed",
    "cases": "its cases or its trace have changed",
}


def notes(config: RunConfig) -> dict[str, Any]:
    """What a later --resume needs in order to repeat these flags."""
    kept = {name: value for name, value in config.given().items() if name not in ("out", "resume")}
    return {"flags": kept, "started_in": os.path.relpath(Path.cwd(), Path(config.out).resolve())}


def find(config: RunConfig) -> Journal | None:
    """The newest unfinished run. Failing that, the finished one with these flags, if there is one."""
    given = {name: value for name, value in config.given().items() if name not in _FREE}
    match = None
    for journal in journals(Path(config.out)):
        stored = {name: value for name, value in journal.notes["flags"].items() if name not in _FREE}
        if config.shard and stored.get("shard") != config.shard:
            continue
        if journal.finished:
            match = match or (journal if not given or given == stored else None)
        elif not journal.is_running():
            if changed := [name for name, value in given.items() if stored.get(name) != value]:
                cause = f"it had another {flag(changed[0])}; --resume needs only --out"
                raise UsageError(f"cannot resume {journal.path}: {cause}")
            return journal
        elif not given or given == stored:
            match = match or journal
    if match and not match.finished:
        raise UsageError(f"another process is still writing {match.path}")
    if match is None and not given:
        raise UsageError(f"--resume: {config.out} holds no run; start one without --resume")
    return match


def restore(config: RunConfig, journal: Journal) -> RunConfig:
    """The run's own flags, with its files found from the current folder."""
    free = {name: value for name, value in config.given().items() if name in _FREE}
    restored = RunConfig(**journal.notes["flags"] | free)
    home = (Path(config.out).resolve() / journal.notes["started_in"]).resolve()
    if home == Path.cwd().resolve():
        return restored
    plugins = [str(home / Path(path).expanduser()) for path in restored.plugin]
    trace, workloads = (p and str(home / Path(p).expanduser()) for p in (restored.trace, restored.workloads))
    return replace(restored, plugin=plugins, trace=trace, workloads=workloads)


def check_unchanged(journal: Journal, fingerprints: dict[str, str]) -> None:
    for key, change in _WHAT.items():
        if journal.notes["fingerprints"][key] != fingerprints[key]:
            raise UsageError(f"cannot resume {journal.path}: {change}. Start a new run without --resume.")
