"""Whether verdicts hold from run to run, and what timing close races again costs.

    python -m benchmarks.verdicts hold FOLDER    # makes smoke runs until FOLDER has five, and compares them
    python -m benchmarks.verdicts cost FOLDER    # one run of the default preset

Each exits with 1 if it misses its target.
"""

import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path
from time import monotonic

import pandas as pd

from suites import store
from suites.results import close_races, ranking, verdicts
from suites.runner.retiming import ANNOUNCEMENT

RUNS, LEAST_HOLDING, MOST_ADDED = 5, 0.95, 0.25


def run(preset: str, folder: Path) -> tuple[float, float]:
    """The seconds until the last case was done, and those from then on, the closing summary included."""
    command = [sys.executable, "-m", "suites.run", f"--preset={preset}", f"--out={folder}"]
    started, done = monotonic(), None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            if ANNOUNCEMENT in line:
                done = done or monotonic()
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    ended = monotonic()
    return (done or ended) - started, ended - (done or ended)


def hold(folder: Path) -> bool:
    while len(store.list_files(folder)) < RUNS:
        print("A run took {:.0f} s, and {:.0f} s to time again.".format(*run("smoke", folder)), flush=True)
    runs = [ranking.enrich(store.read(path)) for path in store.list_files(folder)]
    duels = [ranking.duels(rows).set_index("case")["verdict"] for rows in runs]
    met = report("embedlab against its fastest rival", duels)
    # For comparison: most of these are not timed again for their own sake.
    report("Every row against stock", list(map(against_stock, runs)))
    left = [len(close_races.misleading(rows)) for rows in runs]
    print(f"Rows that are rough enough to change a verdict, by run: {left}")
    return met


def against_stock(rows: pd.DataFrame) -> pd.Series:
    found = ranking.against(rows, store.BASELINE).join(rows[["case", "impl"]])
    return found[found["impl"] != store.BASELINE].set_index(["case", "impl"])["verdict"]


def report(title: str, runs: list[pd.Series]) -> bool:
    """A clear verdict holds if every run gives its race that same clear verdict."""
    table = pd.concat(runs, axis=1, ignore_index=True)
    wins, losses = ((table == verdict).sum(axis=1) for verdict in (verdicts.FASTER, verdicts.SLOWER))
    clear, reversals = (wins + losses).sum(), ((wins > 0) & (losses > 0)).sum()
    holding = len(runs) * ((wins == len(runs)) | (losses == len(runs))).sum()
    print(
        f"{title}: {len(table)} races in {len(runs)} runs, of which {reversals} were both won and lost. "
        f"{holding} of {clear} clear verdicts hold in all runs ({holding / clear:.1%})."
    )
    return bool(not reversals and holding >= LEAST_HOLDING * clear)


def cost(folder: Path) -> bool:
    first_s, added_s = run("default", folder)
    cases = store.read(store.list_files(folder)[-1]).groupby("case")["processes"].max()
    print(
        f"The cases took {first_s:.0f} s. Timing {(cases > 1).sum()} of the {len(cases)} again "
        f"added {added_s:.0f} s, which is {added_s / first_s:.1%}."
    )
    return added_s <= MOST_ADDED * first_s


def main() -> int:
    parser = ArgumentParser(description="Whether verdicts hold from run to run, and what that costs.")
    parser.add_argument("check", choices=("hold", "cost"))
    parser.add_argument("folder", type=Path, help="where the runs go")
    given = parser.parse_args()
    return 0 if {"hold": hold, "cost": cost}[given.check](given.folder) else 1


if __name__ == "__main__":
    sys.exit(main())
