"""The flags and argument types that the commands share."""

import math
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import Any

from suites.inputs import custom, replay, traces
from suites.model.cases import DTYPE_BYTES, PRESETS
from suites.model.config import DEFAULT_SEED, Selection


def parser(kind: type[Selection], **settings: Any) -> ArgumentParser:
    """With the flags that choose cases. It yields only those given, so the defaults are `kind`'s."""
    parser = ArgumentParser(argument_default=SUPPRESS, allow_abbrev=False, **settings)
    several: dict[str, Any] = {"type": names, "action": "extend", "metavar": "NAME[,NAME]"}
    add = parser.add_argument_group("which cases").add_argument
    add("--preset", choices=PRESETS, help=f"how much to run (default: {kind.preset})")
    add("--seed", type=_seed, metavar="N", help=f"of the survey's shapes (default: {DEFAULT_SEED})")
    add("--suite", **several, help="only these ops or studies")
    add("-k", dest="keywords", action="append", metavar="TEXT", help="only cases whose id contains TEXT")
    add("--impl", **several, help="only these implementations")
    add("--dtype", **several, help=f"run the cases in these dtypes: {', '.join(DTYPE_BYTES)}")
    add("--peers", action="store_true", help="also race torch.compile, FBGEMM and Liger")
    add("--plugin", action="append", metavar="FILE.py", help="also race this file's @suites.implementation")
    as_made = (
        "race a recording's calls as they were made (default, unless --preset, --suite or a shape is given)"
    )
    add("--replay", action="store_true", help=as_made)

    add = parser.add_argument_group(
        "your shape", "It replaces the preset's workloads. A list, as in --dim 32,64,128, makes a sweep."
    ).add_argument
    for flag, text in (
        ("--rows", f"rows of the table (default: {custom.ROWS}, or what the trace needs)"),
        ("--dim", f"width of the table (default: {custom.DIM})"),
        ("--lookups", f"per call (default: {custom.LOOKUPS}; {custom.BAGGED_LOOKUPS} of a trace with bags)"),
        ("--bag-size", f"indices per bag (default: {custom.BAG_SIZE}, or the trace's bags)"),
    ):
        add(
            flag, type=_sweep(positive_int, large=flag in ("--rows", "--lookups")), metavar="N[,N]", help=text
        )
    add("--zipf", type=_sweep(non_negative_float), metavar="S[,S]", help="skew (default: 0, uniform)")
    add("--workloads", metavar="FILE.toml", help="the shapes, traces, ops and options that this file names")

    _add_trace_arguments(parser)
    return parser


def _add_trace_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("your data", "Columns and tables go by name, or from 0.").add_argument
    formats = ".npy, .npz, .pt, .pt.gz, .bin, .mtx, Parquet, Arrow, JSON, JSON Lines, CSV or TSV"
    add("--trace", metavar="FILE", help=f"indices from {formats}")
    bare = f"of bare tokens: {', '.join(traces.DTYPES)} (default: uint16 for a .bin that does not say)"
    add("--trace-dtype", type=str.lower, choices=traces.DTYPES, metavar="TYPE", help=bare)
    add("--table", help="which table of a recording or a dlrm_datasets file; all: a training step on all")
    add("--index-column", metavar="COLUMN", help="the ids; in text, N: makes a bag of the cells from N on")
    add("--list-separator", type=_separator, metavar="TEXT", help="split each cell of ids here into a bag")
    add("--data-from", type=positive_int, metavar="LINE", help="a text table's first line of data, from 1")
    add("--bag-column", metavar="COLUMN", help="rows with the same value here form a bag")
    add("--weight-column", metavar="COLUMN", help="per-sample weights")
    add("--remap", action="store_true", help="pack sparse, negative or non-numeric ids into 0..N-1")


def parse(parser: ArgumentParser, argv: Sequence[str] | None) -> dict[str, Any]:
    """The flags that were given, and the one that they imply."""
    given = vars(parser.parse_args(argv))
    return given | {"replay": True} if replay.is_meant(given) else given


def _sweep(parse_one: Callable[[str], Any], large: bool = False) -> Callable[[str], Any]:
    """One value, or a list of them. `large` values may be typed with thousands separators."""

    def parse_all(text: str) -> Any:
        if re.search(r",0\d", text) or (large and re.fullmatch(r"\d{1,3}(,\d{3})+", text.strip())):
            raise ArgumentTypeError(
                f"{text!r} could be one number or several: write one without commas, "
                "or for a sweep put a space after each comma"
            )
        values = list(dict.fromkeys(map(parse_one, text.split(","))))
        return values if len(values) > 1 else values[0]

    return parse_all


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a whole number from 0 up, not {text!r}")
    return int(text)


def _separator(text: str) -> str:
    if not text:
        raise ArgumentTypeError("expected the text between two ids, such as ' ' or '|'")
    return {"\\t": "\t", "tab": "\t", "space": " "}.get(text, text)


def positive_int(text: str) -> int:
    try:
        if 0 < (value := int(text)) < 2**63:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a whole number above 0, not {text!r}")


def positive_float(text: str) -> float:
    value = non_negative_float(text)
    if not value:
        raise ArgumentTypeError("expected a number above 0")
    return value


def non_negative_float(text: str) -> float:
    try:
        if 0 <= (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number that is not negative, not {text!r}")


def names(text: str) -> list[str]:
    if found := [name.strip() for name in text.split(",") if name.strip()]:
        return found
    raise ArgumentTypeError("expected one or more names, separated by commas")


def share(text: str) -> float:
    if text.endswith("%"):
        return non_negative_float(text[:-1]) / 100
    if (value := non_negative_float(text)) >= 1:
        raise ArgumentTypeError(f"{text} is ambiguous: write {value:g}% or {100 * value:g}%")
    return value


def positive_share(text: str) -> float:
    positive_float(text.removesuffix("%"))
    return share(text)
