"""Finding the run that --resume finishes, and the flags that it had."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from suites.errors import UsageError
from suites.runner import flags
from suites.runner.journal import Journal, journals

_FREE = ("out", "resume", "list", "timeout")  # these may differ from the first attempt's
_WHAT = {
    "code": "the code has changed (embedlab, a plug-in or torch)",
    "hardware": "the hardware has changed",
    "settings": "the threads or the allocator have changed",
    "cases": "its cases or its trace have changed",
}


def _given(args: Namespace) -> dict[str, Any]:
    defaults = vars(flags.parser().parse_args([]))
    return {name: value for name, value in vars(args).items() if value != defaults[name]}


def notes(args: Namespace) -> dict[str, Any]:
    """What a later --resume needs in order to repeat these flags."""
    kept = {name: value for name, value in _given(args).items() if name not in ("out", "resume")}
    return {"flags": kept, "started_in": os.path.relpath(Path.cwd(), Path(args.out).resolve())}


def find(args: Namespace) -> Journal | None:
    """The newest unfinished run. Failing that, the finished one with these flags, if there is one."""
    given = {name: value for name, value in _given(args).items() if name not in _FREE}
    match = None
    for journal in journals(Path(args.out)):
        stored = {name: value for name, value in journal.notes["flags"].items() if name not in _FREE}
        if args.shard and stored.get("shard") != args.shard:
            continue
        if journal.finished:
            match = match or (journal if not given or given == stored else None)
        elif not journal.is_running():
            if changed := [name for name, value in given.items() if stored.get(name) != value]:
                flag = "-k" if changed[0] == "keywords" else f"--{changed[0].replace('_', '-')}"
                raise UsageError(
                    f"cannot resume {journal.path}: it had another {flag}; --resume needs only --out"
                )
            return journal
        elif not given or given == stored:
            match = match or journal
    if match and not match.finished:
        raise UsageError(f"another process is still writing {match.path}")
    if match is None and not given:
        raise UsageError(f"--resume: {args.out} holds no run; start one without --resume")
    return match


def restore(args: Namespace, journal: Journal) -> Namespace:
    """The run's own flags, with its files found from the current folder."""
    free = {name: value for name, value in _given(args).items() if name in _FREE}
    restored = Namespace(**vars(flags.parser().parse_args([])) | journal.notes["flags"] | free)
    home = (Path(args.out).resolve() / journal.notes["started_in"]).resolve()
    if home != Path.cwd().resolve():
        restored.plugin = [str(home / Path(path).expanduser()) for path in restored.plugin]
        restored.trace = restored.trace and str(home / Path(restored.trace).expanduser())
    return restored


def check_unchanged(journal: Journal, fingerprints: dict[str, str]) -> None:
    for key, change in _WHAT.items():
        if journal.notes["fingerprints"][key] != fingerprints[key]:
            raise UsageError(f"cannot resume {journal.path}: {change}. Start a new run without --resume.")
