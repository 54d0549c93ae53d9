"""What is wrong with a run's timing, where that could change who wins."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from suites.results import close_races, ranking, steadiness, words

_NAMED = 2  # rows, in a caution's sentence
_HUGE_PAGES_FROM = 2**25  # bytes of an output, as in csrc/torch/call.cpp


@dataclass(frozen=True, eq=False)
class Caution:
    fault: str  # a sentence that counts the rows
    remedy: str
    rows: pd.DataFrame

    @property
    def text(self) -> str:
        """With the names of the first rows."""
        names = [f"{row.impl} on {row.case}" for row in self.rows[:_NAMED].itertuples()]
        names += [f"{len(self.rows) - _NAMED} more"] * (len(self.rows) > _NAMED)
        return f"{self.fault.removesuffix('.')}: {words.listing(names)}. {self.remedy}"


def cautions(run: pd.DataFrame) -> Iterator[Caution]:
    """Of a whole run, enriched or not. A filter could hide the rival that makes a row matter."""
    run = run if "margin" in run else ranking.enrich(run)
    timed = run[run["measured"] & run["time_median_s"].notna()]
    # Nothing bounds what these do to a time, and more processes would meet them too.
    raced = timed[timed["case"].duplicated(keep=False)]
    for flagged, fault, remedy in (
        (steadiness.is_swamped, "The machine was busy during {}", "Rerun when it is idle."),
        (steadiness.shared_gpu, "Another process had the GPU open during {}", "Rerun alone."),
        (steadiness.throttled, "The GPU throttled during {}", "The column throttle_reasons says why."),
    ):
        if len(rows := raced[flagged(raced)]):
            yield Caution(
                fault.format(words.count(len(rows), "row")) + ", which can change who wins.", remedy, rows
            )
    rows = close_races.misleading(run)
    if len(rows := rows[~steadiness.is_swamped(rows)]):
        fault = f"The time of {words.count(len(rows), 'row')} varied enough to change a verdict."
        yield Caution(fault, f"Rerun {'that case' if rows['case'].nunique() == 1 else 'those cases'}.", rows)
    on_system_heap = (raced["allocator"] == "system") & (raced["device"] == "cpu")
    large = raced["peak_bytes"].astype(float) >= _HUGE_PAGES_FROM
    if len(rows := raced[on_system_heap & large & (raced["origin"] == "ours")]):
        fault = f"embedlab asks for huge pages on large outputs, as in {words.count(len(rows), 'row')}."
        yield Caution(fault, "That is no kernel win: stock gets the same from THP_MEM_ALLOC_ENABLE=1.", rows)
