"""Finding the run that --resume finishes, and the flags that it had."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from suites.model.config import DEFAULT_SEED, RunConfig, flag
from suites.model.errors import UsageError
from suites.runner.journal import Journal, journals

_FREE = ("out", "resume", "timeout", "retime", "executor")  # these may differ from the first attempt's
_WHAT = {
    "code": "the code has changed (embedlab, a plug-in or torch)",
    "hardware": "the hardware has changed",
    "settings": "the threads or the allocator have changed",
    "cases": "its cases or its trace have changed",
}


class Changed(UsageError):
    """A run cannot go on, because its earlier rows would not be comparable with the rest."""


def notes(config: RunConfig) -> dict[str, Any]:
    """What a later --resume needs in order to repeat these flags."""
    kept = {name: value for name, value in config.unusual().items() if name not in ("out", "resume")}
    return {"flags": kept, "started_in": os.path.relpath(Path.cwd(), Path(config.out).resolve())}


def find(config: RunConfig, given: Mapping[str, Any]) -> Journal | None:
    """The newest unfinished run. Failing that, the finished one with these flags, if there is one.

    `given` holds the flags that were typed, even those that only repeat a default.
    """
    given, match = _binding(given), None
    for journal in journals(Path(config.out)):
        stored = _binding(journal.notes["flags"])
        if config.shard and stored.get("shard") != config.shard:
            continue
        if not (journal.finished or journal.is_running()):
            chosen = {name: journal.table[name][0].as_py() for name in ("threads", "allocator")}
            check_flags(journal.path, given, chosen | stored)
            return journal
        if not given or _binding(config.unusual()) == stored:
            match = match or journal
    if match and not match.finished:
        raise UsageError(f"another process is still writing {match.path}")
    if match is None and not given:
        raise UsageError(f"--resume: {config.out} holds no run; start one without --resume")
    return match


def check_flags(path: Path, given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Refuse a flag that asks for something else than the unfinished work at `path` was started with."""
    had = asdict(RunConfig(seed=DEFAULT_SEED)) | dict(stored)
    for name, value in given.items():
        if name not in ("out", "resume") and had[name] != value:
            raise UsageError(f"cannot resume {path}: it had another {flag(name)}; --resume needs only --out")


def _binding(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name not in _FREE}


def restore(config: RunConfig, given: Mapping[str, Any], journal: Journal) -> RunConfig:
    """The run's own flags, with its files found from the current folder."""
    free = {name: value for name, value in given.items() if name in _FREE}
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
            raise Changed(f"cannot resume {journal.path}: {change}. Start a new run without --resume.")
