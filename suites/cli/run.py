"""The main job: its flags and its exit code."""

import os
import re
import sys
import traceback
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from suites import results
from suites.cli import arguments, diagnose, terminal
from suites.cli.arguments import positive_float, positive_int, share
from suites.cli.terminal import note, say
from suites.model.config import ALLOCATORS, DEFAULT_RETIME, SMOKE_RETIME, RunConfig
from suites.model.errors import UsageError
from suites.results.files import check_writable
from suites.runner import resume, slurm

SUCCESS, KERNEL_FAILED, COULD_NOT_RUN, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None, prog: str = "python -m suites.run") -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    given = arguments.parse(parser(prog), argv)
    listing = False
    try:
        if "model" in given:
            diagnose.model_file(given)
            return SUCCESS
        listing, verbose = given.pop("list", False), given.pop("verbose", False)
        config = RunConfig(**given)
        return _list(config) if listing else _report(_measure(config, given, argv), prog, verbose)
    except (UsageError, OSError) as error:
        if isinstance(error, BrokenPipeError):  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return SUCCESS if listing else COULD_NOT_RUN
        note(f"error: {error}")
    except KeyboardInterrupt as interrupt:
        note(f"Interrupted. {interrupt}".strip())
        return INTERRUPTED
    except Exception:  # Python's own exit code would read as a failed kernel
        traceback.print_exc()
    return COULD_NOT_RUN


def _list(config: RunConfig) -> int:
    from suites.runner import session

    for task in session.plan(config, note)[1]:
        say(f"{task.case.id}  {','.join(task.impls)}")
    return SUCCESS


def _measure(config: RunConfig, given: dict[str, Any], argv: list[str]) -> Path | None:
    if config.executor == "slurm":
        return slurm.run(config, given, argv, say)
    earlier = resume.find(config, given) if config.resume else None
    if earlier and earlier.finished:
        say("Nothing to resume: the run is finished.")
        return earlier.path
    check_writable(Path(config.out))
    from suites.runner import session  # imports torch, which the errors above need not wait for

    config = resume.restore(config, given, earlier) if earlier else config
    with terminal.progress() as show:
        return session.run(config, earlier, say, show)


def _report(path: Path | None, prog: str, verbose: bool) -> int:
    from suites.cli import summary

    if path is None:
        say("This shard has no cases: there are more shards than cases.")
        return SUCCESS
    rows = results.read(path)
    dashboard = "embedlab dashboard" if prog.startswith("embedlab") else "python -m dashboard"
    summary.show(rows, path, dashboard, verbose)
    failed = rows["status"].isin(results.FAILURES) & (rows["origin"] == "ours")
    return KERNEL_FAILED if failed.any() else SUCCESS


def parser(prog: str = "python -m suites.run") -> ArgumentParser:
    parser = arguments.parser(
        RunConfig,
        prog=prog,
        description="Race embedding, embedding_bag and gather kernels, and store the results as parquet.",
        epilog="Exits with 0 on success, 1 if an embedlab row is wrong, crashed or timed out, "
        "and 2 if it could not run.",
    )
    add = parser.add_argument_group(
        "your model", "It takes only --threads, --timeout and --out."
    ).add_argument
    add("--model", metavar="FILE.py", help="diagnose the training step of a file that defines build and step")

    add = parser.add_argument_group("where and how").add_argument
    add("--device", help="auto (default), cpu, cuda, cuda:N, cuda:N,cuda:M or cuda:all")
    add("--threads", type=_threads, metavar="N", help="CPU threads (default: torch's choice)")
    heap = "retained (default) keeps freed CPU memory; system is what a plain python gets"
    add("--allocator", choices=ALLOCATORS, help=heap)
    limit = f"give up on a call after this long (default: {RunConfig.timeout})"
    add("--timeout", type=positive_float, metavar="SECONDS", help=limit)
    longer = "how much longer the run may take to time close races again in fresh processes, as 50%% or 0"
    usual = f"(default: {DEFAULT_RETIME:.0%}%; {SMOKE_RETIME:.0%}% in smoke)"
    add("--retime", type=share, metavar="SHARE", help=f"{longer} {usual}")
    add("--shard", type=_shard, metavar="I/N", help="run only the I-th of N shares of the cases, from 1")

    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="DIR", help=f"where the parquet goes (default: {RunConfig.out})")
    add("--list", action="store_true", help="print the cases and their implementations, and run nothing")
    add("--verbose", action="store_true", help="also print the full table and every study's finding")
    add("--profile", action="store_true", help="also store each row's kernels, memory timeline and trace")
    add("--resume", action="store_true", help="finish the newest unfinished run in --out")

    add = parser.add_argument_group("Slurm", "--out must be a folder that the nodes see too.").add_argument
    count: dict[str, Any] = {"type": positive_int}
    add("--executor", choices=("local", "slurm"), help="where to run (default: local)")
    add("--slurm-shards", **count, metavar="N", help=f"jobs in the array (default: {RunConfig.slurm_shards})")
    add("--slurm-partition", metavar="NAME", help="(default: the cluster's)")
    add("--slurm-gpus", type=_gpus, metavar="[TYPE:]N", help="for each job (default: 1 if --device is cuda)")
    add("--slurm-time", **count, metavar="MINUTES", help=f"of each job (default: {RunConfig.slurm_time})")
    others = "any other sbatch option, such as account=ml, mem=64G or exclusive"
    add("--slurm-option", type=_sbatch_option, action="append", metavar="NAME[=VALUE]", help=others)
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


def _gpus(text: str) -> str:
    if not text.rpartition(":")[2].isdecimal():
        raise ArgumentTypeError(f"expected N or TYPE:N, not {text!r}")
    return text


def _sbatch_option(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z-]*(=.+)?", text):
        raise ArgumentTypeError(f"expected NAME or NAME=VALUE without leading dashes, not {text!r}")
    return text
