"""Invented histories whose steps are known.

`python -m tests.history.simulation` measures how many are found, and how long 500 runs take.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from suites import results
from suites.model.config import HistoryConfig
from suites.results import history
from suites.results.history.tracks import COLUMNS

START = datetime(2026, 1, 1, tzinfo=UTC)


def commit(number):
    return f"{number:04d}".ljust(40, "c")


@cache
def default_preset():
    """Its rows, as yet without times."""
    from suites.catalog import registry
    from tests.suite.helpers import plan

    return [registry.row(task.case, name) for task in plan("--preset=default") for name in task.impls]


def invent(lines, seconds, columns=COLUMNS):
    """The rows of a run of `lines` for each row of `seconds`, each at a commit of its own."""
    same = {"status": "ok", "device_name": "CPU", "threads": 2, "torch_version": "2.11", "dirty": False}
    same |= {"peak_bytes": 10**6, "deterministic": True, "digest": "bits", "input_digest": "inputs"}
    run = results.to_table([same | line for line in lines]).select(columns).to_pandas()
    numbers = np.repeat(np.arange(len(seconds)), len(lines))
    days = pd.to_datetime([START + timedelta(days=n) for n in range(len(seconds))])[numbers]
    named = {"run_id": "run-{:04d}".format, "commit": commit, "commit_subject": "Change {}".format}
    texts = {name: np.array([text(n) for n in range(len(seconds))])[numbers] for name, text in named.items()}
    rows = run.iloc[np.tile(np.arange(len(lines)), len(seconds))].reset_index(drop=True)
    return rows.assign(**texts, started_at=days, commit_time=days, time_median_s=np.ravel(seconds))


def write(rows, folder):
    for name, run in rows.groupby("run_id"):
        table = pa.Table.from_pandas(run.assign(schema_version=1), preserve_index=False)
        results.write_atomically(Path(folder) / f"{name}.parquet", table)


def noisy(seed, runs=60, steps=10, columns=COLUMNS, freedom=None):
    """4% noise in every row, a machine that gets 20% slower, and 15% steps of ours at any commit."""
    random, lines = np.random.default_rng(seed), default_preset()
    shape = (runs, len(lines))
    noise = (
        random.standard_t(freedom, shape) * (1 - 2 / freedom) ** 0.5 if freedom else random.normal(size=shape)
    )
    seconds = random.lognormal(-7, 2, len(lines)) * np.exp(0.04 * noise)
    seconds[random.integers(1, runs) :] *= 1.2
    planted = {}
    for line in random.choice(
        [i for i, row in enumerate(lines) if row["origin"] == "ours"], steps, replace=False
    ):
        planted[lines[line]["case"], lines[line]["impl"]] = at = random.integers(1, runs)
        seconds[at:, line] *= 1.15
    return invent(lines, seconds, columns), planted


def score(seeds, **how):
    """The share of planted steps that are found within two commits, and the false steps in a history."""
    found = false = total = 0
    for seed in seeds:
        rows, planted = noisy(seed, **how)
        total += len(planted)
        for step in history.find(rows, HistoryConfig()).steps:
            key = step.row["case"], step.row["impl"]
            if step.worse and abs(int(step.first["commit"][:4]) - planted.get(key, -9)) <= 2:
                found += 1
                del planted[key]
            else:
                false += 1
    return found / total, false / len(seeds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=5000, help="the first of them (default: %(default)s)")
    parser.add_argument("--histories", type=int, default=100, help="default: %(default)s")
    given = parser.parse_args()
    for name, freedom in (("Gaussian noise", None), ("Student's t with 4 degrees of freedom", 4)):
        found, false = score(range(given.seed, given.seed + given.histories), freedom=freedom)
        print(f"{name}: {found:.1%} found, {false:.2f} false steps a history")
    with tempfile.TemporaryDirectory() as folder:
        write(noisy(given.seed, 500, columns=list(results.COLUMNS))[0], folder)
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "suites.history", folder], capture_output=True, text=True
        )
        print(
            f"{len(default_preset())} rows a run: {time.perf_counter() - start:.1f} s.",
            done.stdout.split("\n")[0],
        )


if __name__ == "__main__":
    main()
