"""The user's own workload: a trace, or a shape described by flags."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from suites import traces
from suites.arguments import non_negative_float, positive_int
from suites.cases import BATCHES, Trace, Workload
from suites.errors import UsageError

ROWS, DIM, LOOKUPS, BAG_SIZE = 100_000, 64, 16_384, 32
BAGGED_LOOKUPS = 131_072  # a trace with bags of its own needs more lookups to hold many bags
SHAPE_FLAGS = ("rows", "dim", "lookups", "bag_size", "zipf")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("your shape", "A shape or a trace replaces the preset's workloads.")
    for flag, text in (
        ("--rows", f"rows of the table (default: {ROWS}, or what the trace needs)"),
        ("--dim", f"width of the table (default: {DIM})"),
        ("--lookups", f"indices per call (default: {LOOKUPS}; {BAGGED_LOOKUPS} of a trace with bags)"),
        ("--bag-size", f"indices per bag (default: {BAG_SIZE}, or the trace's bags)"),
    ):
        add.add_argument(flag, type=positive_int, metavar="N", help=text)
    add.add_argument("--zipf", type=non_negative_float, metavar="S", help="skew (default: 0, uniform)")
    traces.add_arguments(parser)


def argv(args: Namespace) -> list[str]:
    """The flags that give this workload again."""
    source = traces.from_arguments(args)
    given = {name: value for name in SHAPE_FLAGS if (value := getattr(args, name)) is not None}
    shape = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    return [*(source.argv() if source else ()), *shape]


def workload(args: Namespace, say: Callable[[str], object]) -> Workload | None:
    try:
        if source := traces.from_arguments(args):
            return _from_trace(source, args, say)
    except traces.TraceError as error:
        raise UsageError(str(error)) from error
    if not argv(args):
        return None
    return _named("custom", args, args.rows or ROWS, args.dim or DIM, args.lookups or LOOKUPS)


def _from_trace(source: traces.Source, args: Namespace, say: Callable[[str], object]) -> Workload:
    if args.zipf is not None:
        raise UsageError("--zipf describes made-up indices, so it cannot go with --trace")
    if (args.lookups or 0) > traces.MAX_LOOKUPS:
        raise UsageError(f"--lookups: at most {traces.MAX_LOOKUPS} are read from a trace")
    found = traces.read(source, args.lookups * BATCHES if args.lookups else BAGGED_LOOKUPS, args.rows)
    say(found.summary())
    offsets = None if found.offsets is None or args.bag_size else found.offsets[:-1]
    wanted = args.lookups or (LOOKUPS if offsets is None else BAGGED_LOOKUPS)
    lookups = min(wanted, len(found.indices))
    if args.lookups and lookups < wanted:
        say(f"The trace is shorter than --lookups, so each call takes {lookups:,}.")
    name = found.name + ("" if source.table is None else f"-table-{source.table}")
    trace = Trace(found.indices, offsets, found.weights)
    return _named(name, args, found.rows, args.dim or found.dim or DIM, lookups, trace)


def _named(
    stem: str, args: Namespace, rows: int, dim: int, lookups: int, trace: Trace | None = None
) -> Workload:
    name = "".join(c if c.isprintable() and c != "/" else "_" for c in stem) + f"-{rows}x{dim}-n{lookups}"
    name += f"-bag{args.bag_size}" if args.bag_size else ""
    name += f"-zipf{args.zipf:g}" if args.zipf else ""
    bag_size = args.bag_size or BAG_SIZE
    return Workload(name, rows, dim, lookups, zipf=args.zipf or None, bag_size=bag_size, trace=trace)
