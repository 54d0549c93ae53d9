"""Which implementation should I use?"""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell
from dashboard.figures import lanes
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.palette import in_order
from dashboard.views.common import OURS, View, entered, records
from suites.model.cases import PHASES
from suites.results import BASELINE, FAILURES, ranking
from suites.results.ranking import Pick

_SPEEDUP = Scale("speed-up over stock torch (×, log scale; right is faster)", words.times, mark=1)
_SPARSE = (
    " The sparse races set sparse gradients against dense ones. One timed as returned still has its "
    "summing to do; a coalesced one does not."
)
_COLUMNS = ("case", "impl", "status", "time_median_s", "speedup", "peak_bytes", "deterministic", "rel_error")
_RANKED_BY = (
    *("ok", "race", "suite", "phase", "sparse", "repeatable", "memory_ratio", "time_low_s", "time_high_s"),
    *("origin", "sparse_gradient", "sum_order"),
)


def show(page: Canvas, view: View) -> None:
    rows = view.races[[*_COLUMNS, *_RANKED_BY]]
    dense_first = rows.sort_values("sparse", key=pd.Series.notna, kind="stable")
    by_race = {str(name): race for name, race in dense_first.groupby("race", sort=False)}
    fastest = {name: ranking.pick(race, "time_median_s") for name, race in by_race.items()}
    duels = ranking.duels(rows)
    page.answer(_who_wins(list(fastest.values()), rows), _our_record(duels))
    if failures := Counter(view.rows.loc[view.rows["status"].isin(FAILURES), "status"]):
        counts = words.listing(f"{n} {status}" for status, n in failures.items())
        page.warn(f"Failed rows: {counts}. They are listed below, and a failure loses its whole race.")
    page.table(
        ("Race (op and phase)", "Cases", "Fastest", "Fastest deterministic", "Leanest"),
        [
            (
                name,
                race["case"].nunique(),
                _cell(fastest[name], race),
                _cell(ranking.pick(race, "time_median_s", deterministic=True), race),
                _cell(ranking.pick(race, "peak_bytes"), race, memory=True),
            )
            for name, race in by_race.items()
        ],
    )
    page.note(
        "Speed-ups over stock torch are geometric means over the race's cases. Within 3% is a tie. "
        "Leanest gives peak memory as a share of stock's. An implementation that skips cases is ranked as if "
        "stock ran them."
        + (" A step is a forward and its backward." if (rows["phase"] == "step").any() else "")
        + (_SPARSE if rows["sparse"].notna().any() else "")
    )
    phases = [
        words.spaced(phase)
        for phase in dict.fromkeys([*PHASES, *rows["phase"]])
        if phase in set(rows["phase"])
    ]
    page.figure("Speed-up over stock", partial(lanes.draw, _lanes(rows), _SPEEDUP, panels=phases))
    page.note("Small dots are cases. The large mark and the number are their geometric mean.")
    _losses(page, duels[duels["outcome"] == "lost"])
    _not_ok(page, view.rows[~view.rows["ok"]])
    page.rows("Overview", view.rows, _COLUMNS)


def _family(impl: str, rows: pd.DataFrame) -> str:
    """Variants that mostly share their kernels, so that a tie between them is no news."""
    if rows.loc[rows["impl"] == impl, "origin"].iloc[0] == "ours":
        return OURS
    return BASELINE if impl == "torch-deterministic" else impl


def _who_wins(picks: list[Pick | None], rows: pd.DataFrame) -> str:
    wins: Counter[str] = Counter()
    for pick in filter(None, picks):
        rivals = {_family(impl, rows) for impl in (pick.impl, *pick.level)}
        wins[_family(pick.impl, rows) if len(rivals) == 1 else ""] += 1
    if not wins:
        return "No implementation finished a race correctly."
    ties, total = wins.pop("", 0), words.count(len(picks), "race")
    if not wins:
        return f"No implementation leads in {total}: the fastest are level."
    (first, most), *others = wins.most_common()
    clauses = [f"{first} is the fastest in {most} of {total}", *(f"{name} in {n}" for name, n in others)]
    return words.listing(clauses) + (f", with {words.count(ties, 'tie')}." if ties else ".")


def _our_record(duels: pd.DataFrame) -> str:
    if duels.empty:
        return ""
    won, level, lost = (int((duels["outcome"] == outcome).sum()) for outcome in ("won", "level", "lost"))
    worst = f", at worst taking {words.times(1 / duels['lead'].min())} the time" if lost else ""
    return (
        f"Against the fastest rival in each case, embedlab's deterministic kernels win {won}, "
        f"tie {level} and lose {lost}{worst}."
    )


def _cell(pick: Pick | None, race: pd.DataFrame, memory: bool = False) -> Cell:
    if pick is None:
        return Cell("none")
    details = []
    if np.isnan(pick.ratio):
        details.append("(no baseline)")
    elif pick.impl != BASELINE:
        details.append(words.share_of_stock(pick.ratio) if memory else words.times(1 / pick.ratio))
    if pick.cases < race["case"].nunique():
        details.append(f"in {words.count(pick.cases, 'case')}")
    if level := [impl for impl in pick.level if _family(impl, race) != _family(pick.impl, race)]:
        details.append("(tied)")
    return Cell(pick.impl, " ".join(details), "impl", f"Tied with {words.listing(level)}" if level else "")


def _lanes(rows: pd.DataFrame) -> list[Lane]:
    """Dense rows of the sparse cases only repeat other cases, so they are left out."""
    entries: dict[tuple[str, str, str, str], list[tuple[str, float]]] = {}
    has_sparse = rows["sparse_gradient"].any()
    for row in records(entered(rows)):
        sparse = words.plain(row["sparse"])
        if not (sparse and has_sparse) or row["sparse_gradient"] or row["status"] in FAILURES:
            key = row["suite"], row["phase"], row["impl"], sparse
            entries.setdefault(key, []).append((row["status"], row["speedup"]))
    suites, impls = list(rows["suite"].unique()), in_order(rows["impl"])
    result = []
    for key in sorted(entries, key=lambda k: (suites.index(k[0]), impls.index(k[2]), k[3])):
        suite, phase, impl, sparse = key
        statuses = [status for status, _ in entries[key]]
        speedups = np.array([speedup for status, speedup in entries[key] if status == "ok"])
        failed = [status for status in statuses if status in FAILURES]
        mean = np.nan if failed else ranking.geomean(speedups)
        text = failed[0] if failed else words.spaced(statuses[0]) if not len(speedups) else words.times(mean)
        text = "no baseline" if text == words.MISSING else text
        name = f"{impl}, {sparse}" if sparse else impl
        result.append(
            Lane(
                suite,
                name,
                mean,
                text,
                points=speedups,
                panel=words.spaced(phase),
                impl=impl,
                bad=bool(failed),
            )
        )
    return result


def _losses(page: Canvas, lost: pd.DataFrame) -> None:
    if lost.empty:
        return
    page.heading("Where embedlab loses")
    page.table(
        ("Case", "Ours", "Faster rival", "Our time ÷ theirs"),
        [
            (
                Cell(row["case"], kind="case"),
                Cell(row["impl"], words.seconds(row["time_median_s"]), "impl"),
                Cell(row["impl_rival"], words.seconds(row["time_median_s_rival"]), "impl"),
                words.times(1 / row["lead"]),
            )
            for row in records(lost.sort_values("lead"))
        ],
    )


def _not_ok(page: Canvas, rows: pd.DataFrame) -> None:
    if rows.empty:
        return
    cases: dict[tuple[str, str, str], list[str]] = {}
    for row in sorted(records(rows), key=lambda row: row["status"] not in FAILURES):
        cases.setdefault((row["status"], row["impl"], words.plain(row["reason"])), []).append(row["case"])
    page.heading("Rows that cannot win")
    page.table(
        ("Status", "Implementation", "Case", "Reason"),
        [
            (
                Cell(words.spaced(status), kind="bad" if status in FAILURES else ""),
                Cell(impl, kind="impl"),
                Cell(first, f"and {len(others)} more" if others else "", "case"),
                words.shorten(reason, 300),
            )
            for (status, impl, reason), (first, *others) in cases.items()
        ],
    )
