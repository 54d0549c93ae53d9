"""The flags that choose cases and implementations, for every command that runs them."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from suites import custom, registry
from suites.arguments import names
from suites.cases import DTYPE_BYTES, PRESETS, Case, Request
from suites.errors import UsageError
from suites.store.schema import BASELINE


@dataclass(frozen=True)
class Race:
    case: Case
    impls: tuple[str, ...]


def add_arguments(parser: ArgumentParser, preset: str = "default") -> None:
    several: dict[str, Any] = {"type": names, "action": "extend", "metavar": "NAME[,NAME]"}
    add = parser.add_argument_group("which cases").add_argument
    add("--preset", choices=PRESETS, default=preset, help="how much to run (default: %(default)s)")
    add("--suite", **several, help="only these ops or studies")
    add("-k", dest="keywords", action="append", metavar="TEXT", help="only cases whose id contains TEXT")
    add("--impl", **several, help="only these implementations")
    add("--dtype", **several, help=f"run the cases in these dtypes: {', '.join(DTYPE_BYTES)}")
    add("--peers", action="store_true", help="also race torch.compile, FBGEMM and Liger")
    custom.add_arguments(parser)


def select(
    args: Namespace,
    device_type: str,
    say: Callable[[str], object] = lambda text: None,
    device_bytes: int | None = None,
) -> list[Race]:
    """The races that the flags ask for, in running order. `say` hears what a trace held. Imports torch."""
    registry.load()
    _check_known("--suite", args.suite, registry.SUITES)
    _check_known("--dtype", args.dtype, DTYPE_BYTES)
    _check_known("--impl", args.impl, {name for s in registry.IMPLEMENTATIONS.values() for name in s})
    request = Request(args.preset, device_type, custom.workload(args, say), device_bytes)
    cases = {case.id: case for case in _cases(args, request)}
    races = [Race(case, impls) for case in cases.values() if (impls := _impls(args, case))]
    if not races:
        raise UsageError(f"no case of the {args.preset} preset matches these filters; --list shows the ids")
    return races


def _cases(args: Namespace, request: Request) -> Iterator[Case]:
    for suite in registry.SUITES.values():
        if args.suite and suite.name not in args.suite:
            continue
        for listed in suite.cases(request):
            for dtype in [d for d in args.dtype if d in suite.dtypes] if args.dtype else [listed.dtype]:
                case = replace(listed, dtype=dtype)
                if not args.keywords or any(text in case.id for text in args.keywords):
                    yield case


def _impls(args: Namespace, case: Case) -> tuple[str, ...]:
    peers = args.peers or args.preset == "full"
    chosen = [
        impl.name
        for impl in registry.IMPLEMENTATIONS.get(case.suite, {}).values()
        if (impl.name in args.impl if args.impl else peers or not impl.peer) and impl.races(case)
    ]
    return tuple(sorted(chosen, key=lambda name: name != BASELINE))


def _check_known(flag: str, given: Sequence[str] | None, known: Collection[str]) -> None:
    for name in given or ():
        if name not in known:
            raise UsageError(f"{flag}: unknown name {name!r}; choose from {', '.join(sorted(known))}")
