"""What a live comparison runs, and on which two sides."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path

from suites import devices, plugins, registry, selection
from suites.comparison import control, sources
from suites.comparison.errors import ComparisonError
from suites.comparison.sides import Harness, Settings, Side
from suites.devices import allocator
from suites.runner import terminal
from suites.selection import Race
from suites.store import BASELINE


def device(args: Namespace) -> str:
    first, *others = devices.resolve(args.device)
    if others:
        raise ComparisonError("--device: both sides must take turns on one device")
    return first.name


def races(args: Namespace, device: str) -> tuple[list[Race], bool]:
    """What to compare, and whether that needs our kernels."""
    plugins.load(args.plugin)
    found = selection.select(args, devices.get(device).type, terminal.say, devices.get(device).capacity())
    if _two_installs(args):
        found += [Race(case, (BASELINE,)) for case in control.CASES.values()]
    elif not (args.impl or args.peers or args.plugin):  # under one torch, only ours can differ
        found = [Race(r.case, ours) for r in found if (ours := tuple(filter(registry.is_ours, r.impls)))]
        if not found:
            raise ComparisonError(
                "none of these cases has an embedlab implementation; name others with --impl"
            )
    return found, any(registry.is_ours(impl) for race in found for impl in race.impls)


def set_up(args: Namespace, folder: Path, device: str, needs_kernels: bool) -> tuple[Harness, list[Side]]:
    if args.allocator == "retained" and not allocator.can_retain():
        raise ComparisonError("--allocator retained needs glibc; use --allocator system")
    sides = []
    for name, ref, given in (("base", args.base, args.base_python), ("head", args.head, args.head_python)):
        python = _interpreter(given)
        if args.base is None:
            source = sources.export_installed(given or python, folder / name)
        else:
            source = sources.export(sources.repository(), ref, folder / name)
        sides.append(Side(name, source, python))
    settings = Settings(
        device, args.threads, args.allocator, args.plugin, needs_kernels, args.timeout, _two_installs(args)
    )
    return Harness(folder, settings, sides[0].python == sides[1].python), sides


def _two_installs(args: Namespace) -> bool:
    return bool(args.base_python or args.head_python)


def _interpreter(given: str | None) -> str:
    found = shutil.which(Path(given).expanduser()) if given else sys.executable
    if not found:
        raise ComparisonError(f"{given} is not a program: name an interpreter, such as .venv/bin/python")
    return str(Path(found).absolute())  # not resolved: a virtual environment's python is a link
