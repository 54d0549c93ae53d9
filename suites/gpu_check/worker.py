"""The process that uses the GPU for a step. A device fault ends it, and the step starts another."""

import sys
from collections.abc import Callable
from contextlib import suppress

import embedlab
from suites.gpu_check import checks, sweep, tuning
from suites.gpu_check.ledger import Ledger, Work

WORK: dict[str, Callable[..., Work]] = {
    "digests": checks.digests,
    "tests": checks.tests,
    "sanitized": checks.sanitized,
    "profiled": checks.profiled,
    "sweep": sweep.work,
}


def main(name: str, *arguments: str) -> int | str:
    """Returns an exit status, or why the kernels did not build."""
    try:
        if name == "build":
            tuning.build_all([int(batch) for batch in arguments])
            return 0
        embedlab.load("cuda")
    except embedlab.BuildError as error:
        return str(error)
    # ncu writes one report for a process, so each case gets its own.
    return Ledger.inherited().run_each(WORK[name](*arguments), most=1 if name == "profiled" else None)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # the step's time is up
        sys.exit(main(*sys.argv[1:]))
    sys.exit(130)
