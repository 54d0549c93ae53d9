"""Who wins. A race is one op and phase, over the cases of a single run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import gmean

from suites.model.cases import PHASES
from suites.model.measurement import BASELINE, FAILURES
from suites.results import words
from suites.results.runs import speedups

LEVEL = 1.03  # closer than this is a tie: one process's own bias is as large
_MEASURES = ("time_median_s", "time_low_s", "time_high_s", "peak_bytes")


def geomean(series: pd.Series | np.ndarray) -> float:
    values = np.asarray(series, float)
    usable = values[np.isfinite(values) & (values > 0)]
    return float(gmean(usable)) if len(usable) else np.nan


def enrich(run: pd.DataFrame) -> pd.DataFrame:
    """Sort one run and add its ratios, before any filter can hide the baseline. Only `ok` rows get them."""
    run = _sorted(run.fillna(dict.fromkeys(("phase", "dtype", "index_dtype", "workload"), "unknown")))
    ok, case = run["status"] == "ok", run["case"]
    time, peak = run["time_median_s"].where(ok), run["peak_bytes"].where(ok)
    stock_time, stock_peak = (
        values.where(run["impl"] == BASELINE).groupby(case).transform("first") for values in (time, peak)
    )
    sparse = run["sparse"].map(lambda stop: f", sparse ({stop})" if isinstance(stop, str) else "").astype(str)
    race = run["suite"] + " " + run["phase"].map(words.spaced) + sparse
    # Filtering out the cases where the bits changed must not make an implementation deterministic.
    varied = (ok & run["deterministic"].eq(False)).groupby([race, run["impl"]]).transform("any")
    # Atomic sums repeat only by luck. Stock's `index_add_` needs no atomics on a CPU.
    lucky = (run["sum_order"] == "atomic") & ((run["origin"] != "stock") | (run["device"] != "cpu"))
    added = {
        "ok": ok,
        "race": race,
        "speedup": speedups(run).mask(is_unsummed(run)),
        "memory_ratio": peak.clip(lower=1) / stock_peak.clip(lower=1),
        "floor_share": run["floor_s"] / time,
        "unit_s": stock_time.fillna(time.groupby(case).transform("min")),
        "repeatable": ok & run["deterministic"].eq(True) & ~varied & ~lucky,
    }
    return pd.concat([run.drop(columns=list(added), errors="ignore"), pd.DataFrame(added)], axis=1)


def is_unsummed(rows: pd.DataFrame) -> pd.Series:
    """A sparse gradient that is timed as returned has done none of the work, so it can win nothing."""
    return (rows["sparse"] == "returned") & rows["sparse_gradient"].eq(True)


def contenders(rows: pd.DataFrame) -> pd.DataFrame:
    """The ops' rows; a study's only if there are no others, since a study has its finding."""
    return ops if len(ops := rows[rows["suite_kind"] == "op"]) else rows


def _sorted(run: pd.DataFrame) -> pd.DataFrame:
    first = {"phase": PHASES, "sparse": ("",), "origin": ("stock", "peer", "ours")}

    def rank(column: pd.Series) -> pd.Series:
        """Cases keep their order, and other names go by the alphabet."""
        column = column.fillna("")
        rest = column.unique() if column.name == "case" else sorted(column.unique())
        names = dict.fromkeys([*first.get(str(column.name), ()), *rest])
        return column.map({name: position for position, name in enumerate(names)})

    keys = ["suite_kind", "suite", "phase", "sparse", "case", "origin", "impl"]
    return run.sort_values(keys, key=rank, ignore_index=True)


@dataclass(frozen=True)
class Pick:
    impl: str
    ratio: float  # to stock's time or peak, over the cases that both ran; NaN if there is none
    cases: int
    level: list[str]  # others that tie with it


def pick(race: pd.DataFrame, column: str, *, deterministic: bool = False) -> Pick | None:
    """The implementation with the lowest geometric mean of `column`.

    One failure in the race rules an implementation out. Where one sits a case out, it is charged
    what a user would fall back on, so that entering only the easy cases wins nothing.
    """
    ruled_out = race["status"].isin(FAILURES)
    if deterministic:
        ruled_out |= race["ok"] & ~race["repeatable"]
    entries = race.loc[
        race["ok"] & race[column].notna() & ~is_unsummed(race),
        ["case", "impl", column, "speedup", "memory_ratio"],
    ]
    entries = entries[~entries["impl"].isin(race.loc[ruled_out, "impl"])]
    if entries.empty:
        return None
    cases, _ = pd.factorize(entries["case"])
    impls, names = pd.factorize(entries["impl"])
    cost = np.full((cases.max() + 1, len(names)), np.nan)
    cost[cases, impls] = np.log(entries[column].to_numpy(float).clip(1 if column == "peak_bytes" else 1e-12))
    fallback = np.nanmax(cost, axis=1)
    if BASELINE in names:
        stock = cost[:, list(names).index(BASELINE)]
        fallback = np.where(np.isnan(stock), fallback, stock)
    scores = np.where(np.isnan(cost), fallback[:, None], cost).mean(axis=0)
    entered = (~np.isnan(cost)).sum(axis=0)
    ranked = sorted(range(len(names)), key=lambda i: (scores[i], -entered[i]))
    tied = [
        i for i in ranked if scores[i] - scores.min() < np.log(LEVEL) and entered[i] >= entered[ranked[0]]
    ]
    best, *level = sorted(tied, key=lambda i: names[i] != BASELINE)  # a tie is no reason to leave stock
    own = entries[impls == best]
    ratio = geomean(own["memory_ratio"]) if column == "peak_bytes" else 1 / geomean(own["speedup"])
    return Pick(names[best], ratio, len(own), [names[i] for i in level])


def like_for_like(run: pd.DataFrame) -> pd.DataFrame:
    """The timed rows. Of a case about sparse gradients only the sparse ones, and else only the dense.

    Every set-up of a training step ends in the same tables, so all of them are alike.
    """
    alike = (run["sparse"].notna() == run["sparse_gradient"]) | (run["suite"] == "training_step")
    return run[run["ok"] & run["time_median_s"].notna() & alike]


def sorted_kernels(rows: pd.DataFrame) -> pd.DataFrame:
    """Our deterministic row of each case. In a training step, that of our fastest set-up."""
    ours = rows[(rows["origin"] == "ours") & (rows["sum_order"] != "atomic")]
    fastest = ours["time_median_s"] == ours.groupby("case")["time_median_s"].transform("min")
    return ours[fastest | (ours["suite"] != "training_step")].drop_duplicates("case")


def duels(run: pd.DataFrame) -> pd.DataFrame:
    """Our deterministic kernel against the fastest correct rival, in each case that has both."""
    timed = like_for_like(run[~is_unsummed(run)])[
        ["case", "suite", "impl", "origin", "sum_order", *_MEASURES]
    ]
    rivals = timed[timed["origin"] != "ours"].sort_values("time_median_s").drop_duplicates("case")
    pairs = sorted_kernels(timed).merge(rivals, on=["case", "suite"], suffixes=("", "_rival"))
    lead = pairs["time_median_s_rival"] / pairs["time_median_s"]
    won = (lead > LEVEL) & ~(pairs["time_high_s"] >= pairs["time_low_s_rival"])
    lost = (lead < 1 / LEVEL) & ~(pairs["time_low_s"] <= pairs["time_high_s_rival"])
    return pairs.assign(lead=lead, outcome=np.select([won, lost], ["won", "lost"], "level"))


def price_of_determinism(rows: pd.DataFrame) -> pd.DataFrame:
    """In each case that has both: the fastest row whose bits repeat, and the fastest whose bits do not."""
    timed = rows.loc[rows["ok"], ["case", "race", "impl", "deterministic", "repeatable", "time_median_s"]]
    timed = timed.dropna().sort_values("time_median_s")
    steady, loose = (
        timed[kind].drop_duplicates("case")
        for kind in (timed["repeatable"], timed["deterministic"].eq(False))
    )
    pairs = steady.merge(loose, on=["case", "race"], suffixes=("", "_loose"))
    return pairs.assign(price=pairs["time_median_s"] / pairs["time_median_s_loose"])
