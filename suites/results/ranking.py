"""Who wins. A race is one op and phase, over the cases of a single run."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from suites.model.cases import PHASES
from suites.model.measurement import BASELINE, FAILURES, MEASURED
from suites.results import verdicts, words
from suites.results.runs import speedups

_MEASURES = ("time_median_s", "margin", "peak_bytes")
_RANKED_BY = (
    *("case", "suite", "suite_kind", "phase", "race", "sparse", "mode", "padding_idx", "impl", "origin"),
    *("sparse_gradient", "sum_order", "usage", "status", "ok", "measured", "ruled_out", "deterministic"),
    *("repeatable", *_MEASURES, "speedup", "memory_ratio", "rel_error"),
)


def geomean(series: pd.Series | np.ndarray) -> float:
    values = np.asarray(series, float)
    usable = values[np.isfinite(values) & (values > 0)]
    return float(np.exp(np.log(usable).mean())) if len(usable) else np.nan


def enrich(run: pd.DataFrame) -> pd.DataFrame:
    """Sort one run and add its ratios, before any filter can hide the baseline or a failure.

    Only `ok` rows get ratios to stock, whose own row may be `inexact`. One failure anywhere in an op or a
    study rules an implementation out of it.
    """
    run = _sorted(run.fillna(dict.fromkeys(("phase", "dtype", "index_dtype", "workload"), "unknown")))
    ok, measured, case = run["status"] == "ok", run["status"].isin(MEASURED), run["case"]
    time, peak = run["time_median_s"].where(measured), run["peak_bytes"].where(measured)
    stock_time, stock_peak = (
        values.where(run["impl"] == BASELINE).groupby(case).transform("first") for values in (time, peak)
    )
    sparse = run["sparse"].map(lambda stop: f", sparse ({stop})" if isinstance(stop, str) else "").astype(str)
    race = run["suite"] + " " + run["phase"].map(words.spaced) + sparse
    # Filtering out the cases where the bits changed must not make an implementation deterministic.
    varied = (measured & run["deterministic"].eq(False)).groupby([race, run["impl"]]).transform("any")
    # Atomic sums repeat only by luck. Stock's `index_add_` needs no atomics on a CPU.
    lucky = (run["sum_order"] == "atomic") & ((run["origin"] != "stock") | (run["device"] != "cpu"))
    added = {
        "ok": ok,
        "measured": measured,
        "race": race,
        "margin": verdicts.margins(run),
        "ruled_out": run["status"].isin(FAILURES).groupby([run["suite"], run["impl"]]).transform("any"),
        "speedup": speedups(run).mask(is_unsummed(run)),
        "memory_ratio": peak.where(ok).clip(lower=1) / stock_peak.clip(lower=1),
        "floor_share": run["floor_s"] / time,
        "unit_s": stock_time.fillna(time.groupby(case).transform("min")),
        "repeatable": measured & run["deterministic"].eq(True) & ~varied & ~lucky,
    }
    return pd.concat([run.drop(columns=list(added), errors="ignore"), pd.DataFrame(added)], axis=1)


def slim(rows: pd.DataFrame) -> pd.DataFrame:
    """Only the columns that rankings read, which makes each selection of rows several times as quick."""
    return rows[list(_RANKED_BY)]


def is_unsummed(rows: pd.DataFrame) -> pd.Series:
    """A sparse gradient that is timed as returned has done none of the work, so it can win nothing."""
    return (rows["sparse"] == "returned") & rows["sparse_gradient"].eq(True)


def can_win(rows: pd.DataFrame) -> pd.Series:
    return rows["ok"] & ~rows["ruled_out"] & ~is_unsummed(rows)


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
    level: list[str]  # others that are too close to it to call


def pick(race: pd.DataFrame, column: str, *, deterministic: bool = False) -> Pick | None:
    """The implementation with the lowest geometric mean of `column`.

    Where one sits a case out, it is charged what a user would fall back on, so that entering only the easy
    cases wins nothing. A tie goes to stock, and else to one that is deterministic.
    """
    varying = set(race.loc[race["ok"] & ~race["repeatable"], "impl"])
    entries = race.loc[
        can_win(race) & race[column].notna() & ~race["impl"].isin(varying if deterministic else ()),
        ["case", "impl", column, "margin", "speedup", "memory_ratio"],
    ]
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
    # The cases' errors are taken as independent. A peak is exact.
    squares = np.bincount(impls, entries["margin"] ** 2) * (column != "peak_bytes")
    margins, behind = np.sqrt(squares + squares[ranked[0]]) / len(cost), np.exp(scores - scores.min())
    tied = [
        i
        for i in ranked
        if verdicts.within(behind[i], margins[i]) == verdicts.CLOSE and entered[i] >= entered[ranked[0]]
    ]
    best, *level = sorted(tied, key=lambda i: (names[i] != BASELINE, names[i] in varying))
    own = entries[impls == best]
    ratio = geomean(own["memory_ratio"]) if column == "peak_bytes" else 1 / geomean(own["speedup"])
    return Pick(names[best], ratio, len(own), [names[i] for i in level])


def ratios(rows: pd.DataFrame, column: str, impl: str, other: str) -> pd.Series:
    """One implementation's `column` over another's, by case, where both are `ok` or one is the baseline."""
    counts = rows["ok"] | (rows["measured"] & (rows["impl"] == BASELINE))
    first, second = (
        rows[counts & (rows["impl"] == name)].set_index("case")[column] for name in (impl, other)
    )
    least = 1 if column == "peak_bytes" else 0
    return (first.clip(lower=least) / second.clip(lower=least)).dropna()


@dataclass(frozen=True, eq=False)
class Race:
    name: str
    rows: pd.DataFrame
    fastest: Pick | None
    steadiest: Pick | None  # the fastest that is deterministic

    @property
    def price(self) -> float | None:
        """Of determinism: 1 where the fastest is deterministic or ties with one that is. None if unknown."""
        if not (self.fastest and self.steadiest):
            return None
        varying = self.rows.loc[self.rows["ok"] & ~self.rows["repeatable"], "impl"]
        if {self.fastest.impl, *self.fastest.level} - set(varying):
            return 1.0
        price = geomean(ratios(self.rows, "time_median_s", self.steadiest.impl, self.fastest.impl))
        return None if np.isnan(price) else price


def races(rows: pd.DataFrame) -> Iterator[Race]:
    """The dense ones first. Gradients that are timed as returned can win nothing, so they make no race."""
    rows = slim(contenders(rows))
    rows = rows[rows["sparse"] != "returned"].sort_values("sparse", key=pd.Series.notna, kind="stable")
    for name, own in rows.groupby("race", sort=False):
        yield Race(str(name), own, pick(own, "time_median_s"), pick(own, "time_median_s", deterministic=True))


def behind_the_fastest(timed: pd.DataFrame) -> pd.DataFrame:
    """The quickest first, with how far each is `behind` its case's fastest, and whether that is `level`."""
    timed = timed.sort_values("time_median_s", kind="stable")
    own = timed[["time_median_s", "margin"]]
    first = own.groupby(timed["case"]).transform("first").add_suffix("_first")
    found = verdicts.between(pd.concat([own, first], axis=1), "", "_first")
    return timed.assign(behind=found["ratio"], level=found["verdict"] == verdicts.CLOSE)


def winners(rows: pd.DataFrame) -> pd.DataFrame:
    """For each case, the row that `pick` gives. Its `lead` is over the fastest other, `impl_next`."""
    timed = behind_the_fastest(rows[can_win(rows) & rows["time_median_s"].notna()])
    level = timed[timed["level"]]
    order = np.lexsort((~level["repeatable"], level["impl"] != BASELINE))
    best = level.iloc[order].drop_duplicates("case").sort_index()
    others = timed.drop(best.index).drop_duplicates("case")[["case", "impl", "time_median_s"]]
    found = best.merge(others, "left", "case", suffixes=("", "_next"))
    return found.assign(lead=found["time_median_s_next"] / found["time_median_s"])


def like_for_like(run: pd.DataFrame) -> pd.DataFrame:
    """The timed rows, `inexact` ones too. Of a case about sparse gradients the sparse, and else the dense.

    Every set-up of a training step ends in the same tables, so all of them are alike.
    """
    alike = (run["sparse"].notna() == run["sparse_gradient"]) | (run["suite"] == "training_step")
    return run[run["measured"] & run["time_median_s"].notna() & alike]


def sorted_kernels(rows: pd.DataFrame) -> pd.DataFrame:
    """Our deterministic row of each case. Where we have a dense one and a sparse one, the faster."""
    ours = rows[rows["ok"] & (rows["origin"] == "ours") & (rows["sum_order"] != "atomic")]
    ours = ours.drop_duplicates(["case", "sparse_gradient"])
    fastest = ours["time_median_s"] == ours.groupby("case")["time_median_s"].transform("min")
    return ours[fastest].drop_duplicates("case")


def sides(run: pd.DataFrame, impl: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `impl`, by default our deterministic ones, and all of their rivals' rows.

    Dense and sparse gradients compete, as they do in `pick`. Ours are no rivals of one another. A rival that
    is ruled out does not count, unless it is stock, which is there in any case. Nor does an `inexact` row.
    """
    run = slim(run)
    timed = run[run["ok"] & run["time_median_s"].notna() & (run["sparse"] != "returned")]
    own = sorted_kernels(timed) if impl is None else timed[timed["impl"] == impl]
    friends = timed["origin"] == "ours" if (own["origin"] == "ours").any() else timed["impl"] == impl
    counts = ~timed["ruled_out"] | (timed["impl"] == BASELINE)
    return own, timed[~friends & counts & timed["case"].isin(own["case"])]


def duels(run: pd.DataFrame, impl: str | None = None) -> pd.DataFrame:
    """The first of `sides` against the fastest of the second, in each case that has both."""
    own, rivals = sides(run, impl)
    rivals = rivals.sort_values("time_median_s").drop_duplicates("case")
    pairs = own.merge(rivals[["case", "impl", "origin", *_MEASURES]], on="case", suffixes=("", "_rival"))
    lead = pairs["time_median_s_rival"] / pairs["time_median_s"]
    verdict = verdicts.between(pairs, "", "_rival")["verdict"]
    return pairs.assign(lead=lead, verdict=verdict)


def against(rows: pd.DataFrame, impl: str) -> pd.DataFrame:
    """Each timed row's `verdicts.between` against `impl` on its case, under the row's own index."""
    timed = rows.loc[rows["measured"] & rows["time_median_s"].notna(), ["case", "impl", *_MEASURES]]
    other = timed[timed["impl"] == impl].set_index("case")
    return verdicts.between(timed.join(other.add_suffix("_other"), "case", "inner"), "", "_other")


def price_of_determinism(rows: pd.DataFrame) -> pd.DataFrame:
    """In each case that has both: the fastest row that is deterministic, and the fastest that is not."""
    timed = rows.loc[can_win(rows), ["case", "race", "impl", "repeatable", "time_median_s"]]
    timed = timed.dropna().sort_values("time_median_s")
    steady, loose = (timed[timed["repeatable"] == kind].drop_duplicates("case") for kind in (True, False))
    pairs = steady.merge(loose, on=["case", "race"], suffixes=("", "_loose"))
    return pairs.assign(price=pairs["time_median_s"] / pairs["time_median_s_loose"])
