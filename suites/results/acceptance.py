"""Letting an intended change through. It is still shown, but is no regression."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from suites.results.gates import GATES

TRAILER = "Embedlab-Accept"
NAMES = ("slower", *GATES)


@dataclass(frozen=True)
class Acceptance:
    names: tuple[str, ...]
    text: str  # part of "CASE IMPL"; empty for every row
    origin: str  # as a note names it

    @classmethod
    def parse(cls, given: str, origin: str) -> "Acceptance":
        """From GATE[,GATE][:TEXT]."""
        listed, colon, text = (part.strip() for part in given.partition(":"))
        names = tuple(name.strip() for name in listed.split(","))
        if not set(names) <= set(NAMES) or (colon and not text):
            raise ValueError(
                f"expected GATE[,GATE][:TEXT] with gates among {', '.join(NAMES)}, not {given!r}"
            )
        return cls(names, text, origin)

    def covers(self, name: str, case: str, impl: str) -> bool:
        return name in self.names and self.text in f"{case} {impl}"


def accept(table: pd.DataFrame, acceptances: Sequence[Acceptance]) -> pd.DataFrame:
    """A row stays a regression for anything that it fails and that is not accepted."""
    accepted, regressions, used = [], [], set()
    for case, impl, verdict, gates in table[["case", "impl", "verdict", "gates"]].itertuples(index=False):
        failed = ["slower"] * (verdict == "slower") + list(gates)
        by = {name: [each for each in acceptances if each.covers(name, case, impl)] for name in failed}
        used |= {each for covering in by.values() for each in covering}
        accepted.append([name for name in failed if by[name]])
        regressions.append(not all(by.values()))
    notes = [
        f"Accepted by {each.origin}." if each in used else f"Nothing that failed matches {each.origin}."
        for each in acceptances
    ]
    table = with_notes(table.assign(accepted=pd.Series(accepted, table.index), regression=regressions), notes)
    return table.sort_values("regression", ascending=False, kind="stable", ignore_index=True)


def with_notes(table: pd.DataFrame, notes: Sequence[str]) -> pd.DataFrame:
    return table.assign(notes=table["notes"].map(lambda earlier: [*earlier, *notes]))
