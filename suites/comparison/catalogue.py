"""Which cases one side has and the other lacks. One harness measures both, so each side is asked."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from suites import custom, registry
from suites.comparison.sides import Side
from suites.comparison.sources import KERNELS
from suites.comparison.table import Key


@dataclass(frozen=True)
class Changes:
    new: set[Key] = field(default_factory=set)
    removed: set[Key] = field(default_factory=set)
    notes: Sequence[str] = ()


def changes(sides: Sequence[Side], args: Namespace, device: str) -> Changes:
    base, head = (_harness_code(side) for side in sides)
    if base == head or custom.argv(args):
        return Changes()
    listings = [_listing(side, args, device) for side in sides]
    before, after = listings
    if before is None or after is None:
        silent = " and ".join(side.name for side, found in zip(sides, listings, strict=True) if found is None)
        return Changes(
            notes=[f"`suites.run --list` fails on the {silent}, so new and removed cases are unknown."]
        )
    return Changes(new=after - before, removed=before - after)


def _harness_code(side: Side) -> dict[Path, bytes]:
    folder = side.source.root / "suites"
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.py")}


def _listing(side: Side, args: Namespace, device: str) -> set[Key] | None:
    root = side.source.root
    if not (root / "suites" / "run.py").exists():
        return None
    flags = [
        f"--preset={args.preset}",
        f"--device={device}",
        *(f"--dtype={name}" for name in args.dtype or ()),
    ]
    paths = [root, (root / KERNELS).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-P", "-m", "suites.run", "--list", *flags]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        return None
    # Filtered here, because a side refuses a filter that matches none of its cases.
    return {
        (case, impl)
        for case, _, impls in (line.rpartition("  ") for line in done.stdout.splitlines())
        if not args.suite or case.partition("/")[0] in args.suite
        if not args.keywords or any(text in case for text in args.keywords)
        for impl in impls.split(",")
        if (impl in args.impl if args.impl else registry.is_ours(impl))
    }
