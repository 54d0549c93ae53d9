"""The main job: `python -m suites.run`."""

import os
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from suites import devices, registry, slurm, store
from suites.errors import UsageError
from suites.runner import flags, journal, resume
from suites.runner.terminal import note, say

SUCCESS, KERNEL_FAILED, COULD_NOT_RUN, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    args = flags.parser().parse_args(argv)
    try:
        return _list(args) if args.list else _report(_measure(args, argv))
    except UsageError as error:
        note(f"error: {error}")
    except KeyboardInterrupt as interrupt:
        note(f"Interrupted. {interrupt}".strip())
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SUCCESS if args.list else COULD_NOT_RUN
    except OSError as error:
        note(f"error: {error}")
    except Exception:  # Python's own exit code would read as a failed kernel
        traceback.print_exc()
    return COULD_NOT_RUN


def _list(args: Namespace) -> int:
    from suites.runner import session

    chosen = devices.resolve(args.device)
    for race in session.plan(args, chosen[0].type, min(device.capacity() for device in chosen)):
        say(f"{race.case.id}  {','.join(race.impls)}")
    return SUCCESS


def _measure(args: Namespace, argv: list[str]) -> Path | None:
    if args.executor == "slurm":
        return slurm.run(args, argv)
    earlier = resume.find(args) if args.resume else None
    if earlier and earlier.finished:
        say("Nothing to resume: the run is finished.")
        return earlier.path
    journal.check_writable(Path(args.out))
    from suites.runner import session  # imports torch, which the errors above need not wait for

    return session.run(resume.restore(args, earlier) if earlier else args, earlier)


def _report(path: Path | None) -> int:
    from suites.runner import summary

    if path is None:
        say("This shard has no cases: there are more shards than cases.")
        return SUCCESS
    rows = store.read(path)
    summary.show(rows, path)
    failed = rows.loc[rows["status"].isin(store.FAILURES), "impl"]
    return KERNEL_FAILED if any(map(registry.is_ours, failed)) else SUCCESS


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    sys.exit(main())
