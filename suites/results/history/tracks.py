"""Runs put in the order of one repository's commits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from suites.model.measurement import BASELINE, Row
from suites.results import files
from suites.results.schema import to_table

MACHINE = ("device_name", "hardware_fingerprint", "threads", "allocator")  # not torch: an upgrade is marked
_OF_A_COMMIT = ("commit", "commit_subject", "commit_time", "dirty")
COLUMNS = (
    *("run_id", "started_at", "preset", "command", "torch_version", *MACHINE),
    *(prefix + name for prefix in ("", "plugin_") for name in _OF_A_COMMIT),
    *("suite", "case", "impl", "dtype", "origin", "sum_order", "status", "reason", "rel_error"),
    *("time_median_s", "time_low_s", "time_high_s", "peak_bytes", "deterministic", "digest", "input_digest"),
    *("throttled_samples", "throttle_reasons"),
)


def read(paths: Iterable[Path]) -> tuple[pd.DataFrame, list[files.StoreError]]:
    """What a history needs of these files, with each row's `file` as a place in `paths`."""
    tables, skipped = [], []
    for place, path in enumerate(paths):
        try:
            table = files.read_table(path, COLUMNS)
        except files.StoreError as error:
            skipped.append(error)
        else:
            tables.append(table.append_column("file", pa.repeat(place, table.num_rows)))
    nothing = to_table([]).select(COLUMNS).append_column("file", pa.array([], pa.int64()))
    rows = pa.concat_tables(tables or [nothing]).to_pandas(ignore_metadata=True)
    return rows.drop_duplicates(["run_id", "case", "impl"], ignore_index=True), skipped


@dataclass(frozen=True)
class Track:
    """One kind of machine, and either the plug-ins' rows or all the others."""

    runs: list[Row]  # oldest commit first. `commit` is the track's; a plug-in's also has `embedlab_commit`
    rows: pd.DataFrame  # in that order, which `position` counts
    stock: pd.DataFrame  # the baseline's rows in those runs

    @property
    def of_plugins(self) -> bool:
        return "embedlab_commit" in self.runs[0]

    def commits_of(self, row: Row) -> list[str]:
        """Those at which this case and implementation were run, oldest first."""
        positions = self.rows["position"].to_numpy()[self._places[row["case"], row["impl"]]]
        return list(dict.fromkeys(self.runs[position]["commit"] for position in positions))

    @cached_property
    def _places(self) -> dict[Any, Any]:
        return self.rows.groupby(["case", "impl"]).indices

    def row(self, place: int) -> Row:
        values = ((name, column[place]) for name, column in self._columns.items())
        return {n: None if pd.isna(v) else v.item() if isinstance(v, np.generic) else v for n, v in values}

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return {str(name): column.array for name, column in self.rows.items()}

    def moves(self, name: str) -> list[int]:
        """The positions at which a fact of the runs differs from the run before."""
        return [p for p in range(1, len(self.runs)) if self.runs[p].get(name) != self.runs[p - 1].get(name)]


def split(rows: pd.DataFrame) -> Iterator[Track]:
    """A run that no commit describes, such as one with uncommitted changes, is in no track."""
    for _, alike in rows.groupby(list(MACHINE), dropna=False):
        for prefix in ("", "plugin_"):
            own = alike[(alike["origin"] == "plugin") == bool(prefix)]
            runs = own.drop_duplicates("run_id")
            if prefix:
                theirs = {name: runs[prefix + name] for name in _OF_A_COMMIT}
                runs = runs.assign(embedlab_commit=runs["commit"], **theirs)
            runs = runs[runs["commit"].notna() & ~runs["dirty"].eq(True)]
            # Commits of one second, as after a rebase, go by their first runs. Their runs must not mingle.
            first_run = runs.groupby("commit")["started_at"].transform("min")
            runs = runs.assign(order=runs["commit_time"].fillna(first_run), first_run=first_run)
            runs = runs.sort_values(["order", "first_run", "commit", "started_at", "run_id"])
            if len(runs):
                records: list[Any] = runs.astype(object).where(runs.notna(), None).to_dict("records")
                order = pd.Index(runs["run_id"])
                yield Track(records, _placed(own, order), _placed(alike[alike["impl"] == BASELINE], order))


def _placed(rows: pd.DataFrame, order: pd.Index) -> pd.DataFrame:
    rows = rows.assign(position=order.get_indexer(pd.Index(rows["run_id"])))
    return rows[rows["position"] >= 0].sort_values("position", kind="stable", ignore_index=True)
