"""Times the parts of each large CPU case, to show why it is slower than its floor. Prints Markdown.

    python -m benchmarks.gaps [the case, shape and trace flags of suites.run]

docs/performance.md says what each column is. The parts take turns with the whole, so a machine whose
bandwidth drifts moves them all alike.
"""

import os
import random
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from math import nan
from statistics import median

import torch

from benchmarks.gaps import replay
from embedlab import probe
from suites import devices
from suites.catalog import registry, selection
from suites.catalog.problem import Inputs
from suites.cli import arguments
from suites.cli.arguments import non_negative_float, positive_int
from suites.devices import allocator
from suites.engine.trial import Trial, make_batches
from suites.model.cases import Case
from suites.model.config import Selection
from suites.model.errors import UsageError

CPU = torch.device("cpu")
COLUMNS = ("Stock", "Ours", "Sweep", "Sort, norms", "Reads", "Without reads", "Sweep / ours", "Parts / ours")

Timer = Callable[[], float]


def timed(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    before()
    return devices.get("cpu").seconds(work)


def preparation_seconds(trial: Trial) -> float:
    stages = ("embedlab::sort", "embedlab::norm")
    trial.reset()
    with torch.autograd.profiler.profile() as profile:
        trial.run()
    return sum(e.cpu_time_total for e in profile.function_events if e.name in stages) / 1e6


def sweep_timers(read: int, written: int) -> dict[str, Timer]:
    """The floor's bytes, moved in order. Outputs come from the heap, as a kernel's do."""
    source = torch.ones(read, dtype=torch.uint8)

    def write(streaming: bool) -> None:
        probe.write(torch.empty(written, dtype=torch.uint8), streaming)

    return {
        "read": partial(timed, partial(probe.read, source)),
        "write": partial(timed, partial(write, False)),
        "stream": partial(timed, partial(write, True)),
    }


def measure(batches: list[Inputs], traffic: tuple[int, int], rounds: int) -> dict[str, float]:
    impls = registry.IMPLEMENTATIONS[batches[0].case.suite]
    trials = {name: Trial(impls[name], batches, CPU) for name in ("torch", "embedlab")}
    if "max_norm" not in batches[0].case.options:  # which writes to the table, so its rows cannot overlap
        trials["cached"] = Trial(impls["embedlab"], [replay.with_cached_reads(b) for b in batches], CPU)
    timers: dict[str, Timer] = {name: partial(timed, t.run, t.reset) for name, t in trials.items()}
    timers |= sweep_timers(*traffic) | {"preparation": partial(preparation_seconds, trials["embedlab"])}
    reads = [replay.kernel_reads(inputs) for inputs in batches]
    for loop in replay.LOOPS:
        readers = cycle([replay.reader(pieces, loop) for pieces in reads])
        timers[loop] = partial(timed, partial(lambda turns: next(turns)(), readers), trials["embedlab"].reset)

    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds + 1):
        for name in random.sample(list(timers), len(timers)):
            samples[name].append(timers[name]())
    return {name: median(taken[1:]) for name, taken in samples.items()}


def line(case: Case, seconds: dict[str, float]) -> str:
    ours, cached = seconds["embedlab"], seconds.get("cached", nan)
    sweep = seconds["read"] + min(seconds["write"], seconds["stream"])
    reads = min(seconds[loop] for loop in replay.LOOPS)
    cells = [f"{1e3 * s:.1f}" for s in (seconds["torch"], ours, sweep, seconds["preparation"], reads, cached)]
    cells += [f"{part / ours:.2f}" for part in (sweep, reads + cached)]
    return f"| `{case.id}` | {' | '.join('' if cell == 'nan' else cell for cell in cells)} |"


def is_measurable(case: Case) -> bool:
    # Stock's int32 gather is wrong where it takes whole rows, and may crash.
    unsafe = case.suite == "gather" and case.index_dtype == "int32"
    return (
        registry.SUITES[case.suite].kind == "op"
        and case.phase in ("forward", "backward")
        and "sparse" not in case.options
        and not unsafe
    )


def main() -> None:
    parser = arguments.parser(Selection, prog="python -m benchmarks.gaps", description=__doc__)
    parser.add_argument("--min-mb", type=non_negative_float, default=64, help="skip cases that move less")
    parser.add_argument("--rounds", type=positive_int, default=24, help="turns of each part (default: 24)")
    given = vars(parser.parse_args())
    min_mb, rounds = given.pop("min_mb"), given.pop("rounds")
    if (retained := allocator.environment("retained")) != dict(os.environ):
        os.execve(sys.executable, sys.orig_argv, retained)
    try:
        tasks = selection.select(Selection(**given), "cpu")
    except UsageError as error:
        parser.error(str(error))
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it reports every start and stop
    print(f"Milliseconds, medians of {rounds} turns on {torch.get_num_threads()} threads.\n")
    print(f"| Case | {' | '.join(COLUMNS)} |\n{'|---' * (1 + len(COLUMNS))}|")
    for case in filter(is_measurable, (task.case for task in tasks)):
        traffic = registry.SUITES[case.suite].traffic(make_batches(case, CPU, 1)[0])
        if traffic and sum(traffic) > min_mb * 1e6:
            print(line(case, measure(make_batches(case, CPU), traffic, rounds)), flush=True)


if __name__ == "__main__":
    main()
