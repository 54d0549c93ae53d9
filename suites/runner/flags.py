"""The runner's command line."""

import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from suites import custom, plugins, selection, slurm
from suites.arguments import positive_float, positive_int
from suites.devices.allocator import ALLOCATORS
from suites.measure.settings import Settings

PROGRAM = "python -m suites.run"


def parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog=PROGRAM,
        description="Race embedding, embedding_bag and gather kernels, and store the results as parquet.",
        epilog="Exits with 0 on success, 1 if an embedlab row is wrong, crashed or timed out, "
        "and 2 if it could not run.",
        allow_abbrev=False,
    )
    selection.add_arguments(parser)
    plugins.add_arguments(parser)

    add = parser.add_argument_group("where and how").add_argument
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N, cuda:N,cuda:M or cuda:all")
    add("--threads", type=_threads, metavar="N", help="CPU threads (default: torch's choice)")
    add(
        "--allocator",
        choices=ALLOCATORS,
        help="retained (default) keeps freed CPU memory; system is what a plain python gets",
    )
    add(
        "--timeout",
        type=positive_float,
        default=Settings.timeout_s,
        metavar="SECONDS",
        help="give up on a call after this long (default: %(default)s)",
    )
    add("--shard", type=_shard, metavar="I/N", help="run only the I-th of N shares of the cases, from 1")

    add = parser.add_argument_group("output").add_argument
    add("--out", default="results", metavar="DIR", help="where the parquet goes (default: %(default)s)")
    add("--list", action="store_true", help="print the cases and their implementations, and run nothing")
    add("--profile", action="store_true", help="also store each row's kernels, memory timeline and trace")
    add("--resume", action="store_true", help="finish the newest unfinished run in --out")
    slurm.add_arguments(parser)
    return parser


def _threads(text: str) -> int:
    if (count := positive_int(text)) > 1024:
        raise ArgumentTypeError("expected at most 1024 threads")
    return count


def _shard(text: str) -> str:
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ArgumentTypeError(f"expected I/N with I from 1 to N, such as 2/4, not {text!r}")
    return f"{int(found[1])}/{int(found[2])}"


def rerun_command(args: Namespace, settings: Settings, race: selection.Race) -> str:
    """Runs this race again, from the folder where the run was started."""
    case = race.case
    words = [f"--preset={args.preset}", f"--suite={case.suite}", "-k", case.id, f"--dtype={case.dtype}"]
    words += [f"--impl={','.join(race.impls)}"] if args.impl else ["--peers"] if args.peers else []
    words += [*custom.argv(args), *(f"--plugin={path}" for path in args.plugin)]
    words += [
        f"--device={settings.device}",
        f"--threads={settings.threads}",
        f"--allocator={settings.allocator}",
    ]
    return f"{PROGRAM} {shlex.join(words)}"
