"""The races that a run's conclusions rest on, and those of them that more processes could still change."""

import numpy as np
import pandas as pd

from suites.model.config import DEFAULT_THRESHOLD
from suites.results import processes, ranking, steadiness, verdicts

MOST_PROCESSES = 32  # by then a usual margin is near the threshold
STEADYING = 3  # processes, whose spread shows what one rough process did to a time
_FIRM = 2  # a verdict that would hold with so many times its margin will hold in the next run too
_RACE = ["case", "kind"]


def races(run: pd.DataFrame) -> pd.DataFrame:
    """Those of an enriched run, each as its `case`, `impl`, `impl_rival` and a `kind` that tells it apart.

    Our kernel and each plug-in meet their fastest rivals. In a study, the fastest also meets the next, and a
    sparse gradient its dense one.
    """
    plugins = run.loc[run["origin"] == "plugin", "impl"].unique()
    found = [ranking.duels(run, impl).assign(kind=f"duel of {impl}") for impl in (None, *plugins)]
    studied = run[(run["suite_kind"] == "study") & ranking.can_win(run) & run["time_median_s"].notna()]
    studied = studied[["case", "impl", "family", "time_median_s"]].sort_values("time_median_s")
    for kind in ("the lead", "within " + studied["family"]):
        entries = studied.assign(kind=kind)
        first_two = entries.groupby(_RACE).head(2).sort_values("impl")
        second = first_two.duplicated(_RACE)
        found.append(first_two[~second].merge(first_two[second], on=_RACE, suffixes=("", "_rival")))
    return pd.concat([each[[*_RACE, "impl", "impl_rival"]] for each in found], ignore_index=True)


def misleading(run: pd.DataFrame) -> pd.DataFrame:
    """The unsteady rows of each clear race that would end otherwise, had they kept their quickest pace."""
    if not (unsteady := _is_unsteady(run)).any():
        return run[unsteady]
    quick = steadiness.quick_s(run[unsteady]).reindex(run.index)
    calm = run.assign(time_median_s=np.fmin(run["time_median_s"], quick))
    touched = run["case"].isin(run.loc[unsteady, "case"])
    now, then = (_judged(races(each[touched]), each, run["margin"]) for each in (run, calm))
    both = now[now["verdict"] != verdicts.CLOSE].merge(then, on=_RACE, suffixes=("", "_calm"))
    # A race is won by a row, or in a duel by our side or the other, whichever of its rows that is.
    same = (both["verdict"] == both["verdict_calm"]).where(
        _is_duel(both), both["winner"] == both["winner_calm"]
    )
    sides = both[~same].melt("case", ["impl", "impl_rival", "impl_calm", "impl_rival_calm"])
    named = set(zip(sides["case"], sides["value"], strict=True))
    return run[unsteady & pd.MultiIndex.from_frame(run[["case", "impl"]]).isin(named)]


def to_time_again(run: pd.DataFrame) -> list[str]:
    """The cases of an enriched run that need another process, the most pressing first.

    Those are the races that are too close to call, the misleading rows, and the races that are barely clear
    or rest on one loss. Once they have had enough processes come the other unsteady rows, and every race that
    was timed only once: one process in dozens is off severalfold. A quick case goes before a slow one.
    """
    pairs, counts = races(run), run["processes"].astype(float)
    # A few processes that happen to agree settle little, so until there are enough they count as two.
    strict = _FIRM * run["margin"] * np.sqrt((counts / 2).where(counts.between(2, processes.ENOUGH - 1), 1))
    now, firm = _judged(pairs, run, run["margin"]), _judged(pairs, run, strict)
    limit = 1 + DEFAULT_THRESHOLD
    tied = (firm["ratio_low"] > 1 / limit) & (firm["ratio_high"] < limit)
    doubtful = now[(firm["verdict"] == verdicts.CLOSE) & ~tied]
    once = now[now["case"].isin(run.loc[counts == 1, "case"])]
    lost = once[_is_duel(once) & (once["verdict"] == verdicts.SLOWER)]
    unsteady = run[_is_unsteady(run)]
    needs = [doubtful[doubtful["verdict"] == verdicts.CLOSE], misleading(run)]
    needs += [unsteady[steadiness.is_swamped(unsteady)], pd.concat([doubtful, lost])]
    if not (counts[run["case"].isin(doubtful["case"])] < processes.ENOUGH).any():
        needs += [unsteady, once]
    timed = run[run["measured"] & (counts < MOST_PROCESSES)]
    by_cost = timed.groupby("case")["time_median_s"].sum().sort_values().index
    return list(dict.fromkeys(case for rows in needs for case in by_cost[by_cost.isin(rows["case"])]))


def _judged(pairs: pd.DataFrame, run: pd.DataFrame, margins: pd.Series) -> pd.DataFrame:
    """The `pairs` with `verdicts.between` and any clear `winner`, had the rows of `run` these `margins`."""
    rows = run[["case", "impl", "time_median_s"]].assign(margin=margins).set_index(["case", "impl"])
    both = pairs.join(rows, ["case", "impl"]).join(rows.add_suffix("_rival"), ["case", "impl_rival"])
    found = pairs.join(verdicts.between(both, "", "_rival"))
    winner = found["impl"].where(found["verdict"] == verdicts.FASTER, found["impl_rival"])
    return found.assign(winner=winner.mask(found["verdict"] == verdicts.CLOSE))


def _is_duel(pairs: pd.DataFrame) -> pd.Series:
    return pairs["kind"].astype("str").str.startswith("duel")


def _is_unsteady(run: pd.DataFrame) -> pd.Series:
    """Whether a row was not timed cleanly, and in too few processes for their spread to allow for that."""
    rows = run[run["measured"] & (run["processes"] < STEADYING)]
    flagged = steadiness.is_busy(rows) | steadiness.scatters(rows) | steadiness.drifts(rows)
    return flagged.reindex(run.index, fill_value=False)
