"""Whole runs: naming them, merging shards, and speed-ups within them."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from suites.model.errors import UsageError
from suites.model.measurement import BASELINE, MEASURED
from suites.results.files import read_table, write

if TYPE_CHECKING:
    import pandas as pd


def new_run_id(started: datetime | None = None) -> str:
    """A unique id for a run that began at `started`, or now. Ids sort in time order."""
    return f"{started or datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"


def merge(paths: Sequence[Path | str], folder: Path | str) -> Path:
    """Write the shards in `paths` to `folder` as one run. Each row keeps its own machine's columns."""
    shards = [rows for path in paths if (rows := read_table(path).to_pylist())]
    rows = [row for shard in shards for row in shard]
    if not rows:
        raise UsageError("there are no rows to merge")
    if len({row["code_fingerprint"] for row in rows}) > 1:
        raise UsageError("these shards ran different code, so they are not one run")
    if len({(row["case"], row["impl"]) for row in rows}) < len(rows):
        raise UsageError("these files repeat a case, so they are not shards of one run")
    started = min((row["started_at"] for row in rows if row["started_at"]), default=None)
    run = {
        "run_id": new_run_id(started),
        "started_at": started,
        "shard": None,
        "cases_planned": sum(shard[0]["cases_planned"] or 0 for shard in shards),
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    merged = Path(folder) / f"{run['run_id']}.parquet"
    write(merged, [row | run for row in rows])
    return merged


def speedups(rows: "pd.DataFrame", baseline: str = BASELINE) -> "pd.Series":
    """For each `ok` one of `rows`, its speed over the implementation `baseline` in the same run and case.

    The baseline may be `inexact`.
    """
    seconds = rows["time_median_s"].where(rows["status"].isin(MEASURED)).astype(float)
    stock = seconds.where(rows["impl"] == baseline).groupby([rows["run_id"], rows["case"]]).transform("max")
    return (stock / seconds).where(rows["status"] == "ok")
