"""Which cases one side has and the other lacks. One harness measures both, so each side is asked."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from suites.catalog import registry
from suites.comparison.sides import Side
from suites.model.config import Selection, as_flags
from suites.results import released
from suites.results.comparisons import Key


@dataclass(frozen=True)
class Changes:
    new: set[Key] = field(default_factory=set)
    removed: set[Key] = field(default_factory=set)
    notes: Sequence[str] = ()


def changes(sides: Sequence[Side], asked: Selection) -> Changes:
    if not sides[0].source.has_kernels:  # another project's `suites` folder is not a harness
        return Changes()
    registry.load()
    base, head = (_harness_code(side) for side in sides)
    if base == head or asked.workload_flags():
        return Changes()
    listings = [_listing(side, asked) for side in sides]
    before, after = listings
    if before is None or after is None:
        silent = " and ".join(side.name for side, found in zip(sides, listings, strict=True) if found is None)
        note = f"`suites.run --list` fails on the {silent}, so new and removed cases are unknown."
        return Changes(notes=[note])
    return Changes(new=after - before, removed=before - after)


def _harness_code(side: Side) -> dict[Path, bytes]:
    folder = side.source.root / "suites"
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.py")}


def _listing(side: Side, asked: Selection) -> set[Key] | None:
    root = side.source.root
    if not (root / "suites" / "run.py").exists():
        return None
    flags = [f"--preset={asked.preset}", f"--device={side.settings.device}"]
    flags += as_flags({"seed": asked.seed})
    flags += [f"--dtype={name}" for name in asked.dtype]
    paths = [root, side.settings.kernels_folder, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-P", "-m", "suites.run", "--list", *flags]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        return None
    # Filtered here, because a side refuses a filter that matches none of its cases.
    lines = (line.rpartition("  ") for line in done.stdout.splitlines())
    listed = [(case.partition("/")[0], case, impl) for case, _, impls in lines for impl in impls.split(",")]
    return {key[1:] for key in listed if asked.keeps(*key) and (asked.impl or _is_ours(key[0], key[2]))}


def _is_ours(suite: str, impl: str) -> bool:
    known = registry.IMPLEMENTATIONS.get(suite, {}).get(impl)
    return (known or released.role(suite, impl)).origin == "ours"
