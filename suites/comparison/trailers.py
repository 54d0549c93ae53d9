"""What the commits between two sides accept, as --accept would."""

from pathlib import Path

import pandas as pd

from suites.engine.provenance import git
from suites.results.acceptance import TRAILER, Acceptance, accept, with_notes


def apply(table: pd.DataFrame, repo: Path, given: list[Acceptance]) -> pd.DataFrame:
    base, head = table[["base_commit", "head_commit"]].iloc[0]
    layout = f"--format=%h%x00%(trailers:key={TRAILER},valueonly,unfold,separator=%x00)"
    log = git(repo, "log", "--no-show-signature", layout, f"{base}..{head}", "--").decode(errors="replace")
    acceptances, faults = list(given), []
    for commit, *values in (line.split("\0") for line in log.split("\n")):
        for value in filter(None, values):
            try:
                acceptances.append(Acceptance.parse(value, f'"{TRAILER}: {value}" in commit {commit}'))
            except ValueError as error:  # an error would last until the branch was rewritten
                faults.append(f"A trailer of commit {commit} accepts nothing: {error}.")
    return with_notes(accept(table, acceptances), faults)
