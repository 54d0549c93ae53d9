"""Which file to read and how, and the flags that say so."""

import argparse
from dataclasses import dataclass, fields

from suites.traces.trace import MAX_BYTES, TraceError


@dataclass(frozen=True)
class Source:
    """One field per flag. A column or a table is a name, or a number from 0."""

    trace: str
    table: str | None = None
    index_column: str | None = None
    bag_column: str | None = None
    weight_column: str | None = None
    remap: bool = False

    @property
    def columns(self) -> dict[str, str]:
        """The chosen columns by role: "index", "bag" and "weight"."""
        given = {"index": self.index_column, "bag": self.bag_column, "weight": self.weight_column}
        return {role: column.strip() for role, column in given.items() if column is not None}

    def argv(self) -> list[str]:
        """The flags that give this source."""
        return _flags(vars(self))


def _flags(values: dict[str, str | bool | None]) -> list[str]:
    return [
        "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
        for name, value in values.items()
        if value not in (None, False)
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your data", "Columns and tables go by name, or by number from 0.")
    group.add_argument(
        "--trace",
        metavar="FILE",
        help=f"indices from .npy, .npz, .pt, .pt.gz, .bin, parquet, CSV or TSV, up to {MAX_BYTES >> 30} GiB",
    )
    group.add_argument("--table", help="which table of a recording or a dlrm_datasets file")
    group.add_argument("--index-column", metavar="COLUMN", help="the ids to look up")
    group.add_argument("--bag-column", metavar="COLUMN", help="rows with the same value here form a bag")
    group.add_argument("--weight-column", metavar="COLUMN", help="per-sample weights")
    group.add_argument("--remap", action="store_true", help="pack sparse or non-numeric ids into 0..N-1")


def from_arguments(args: argparse.Namespace) -> Source | None:
    values = {field.name: getattr(args, field.name) for field in fields(Source)}
    if args.trace is not None:
        return Source(**values)
    if stray := _flags(values):
        raise TraceError(f"{stray[0]} needs --trace FILE")
    return None
