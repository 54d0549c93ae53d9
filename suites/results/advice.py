"""What to use for each op, by how much, and where we lose. The terminal and the dashboard both say this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from suites.model.measurement import BASELINE
from suites.results import ranking, verdicts, words


@dataclass(frozen=True)
class Choice:
    """The fastest implementation of one op, for dense or for sparse gradients."""

    op: str
    sparse: bool
    impl: str
    usage: str | None
    gains: dict[str, float]  # its speed over stock's dense call, by phase
    level: list[str]  # others that are too close to it to call
    deterministic: bool
    cases: int  # in which it is ranked
    cases_inexact: int
    cases_raced: int
    bags: str  # from `special_bags`
    stays_dense: bool  # a dense gradient beat the sparse ones

    @property
    def label(self) -> str:
        return f"{self.op}, sparse" if self.sparse else self.op

    @property
    def remarks(self) -> list[str]:
        """What qualifies the choice, as clauses."""
        ran, inexact = self.cases + self.cases_inexact, words.count(self.cases_inexact, "other case")
        ranked = self.impl != BASELINE
        clauses = {
            "nothing beat stock clearly": not ranked,
            f"the choice ran {ran} of {self.cases_raced} cases": ranked and ran < self.cases_raced,
            f"the choice is inexact in {inexact}": self.cases_inexact,
            f"the mean includes {self.bags}": ranked and self.bags,
            "the dense gradient is the fastest": ranked and self.stays_dense,
        }
        return [clause for clause, applies in clauses.items() if applies and self.gains]

    @property
    def gain(self) -> str:
        if self.impl == BASELINE:
            return ", but ".join(self.remarks)
        return in_words(self.gains) + f" ({'; '.join(self.remarks)})" * bool(self.remarks)


def gains(own: pd.DataFrame) -> dict[str, float]:
    by_phase = own["speedup"].dropna().groupby(own["phase"], sort=False)
    return {str(phase): ranking.geomean(speedups) for phase, speedups in by_phase}


def in_words(by_phase: dict[str, float]) -> str:
    return ", ".join(f"{words.times(gain)} {words.spaced(phase)}" for phase, gain in by_phase.items())


def is_special_bag(rows: pd.DataFrame) -> pd.Series:
    return (rows["mode"] == "max") | (rows["mode"].notna() & rows["padding_idx"].notna())


def special_bags(rows: pd.DataFrame) -> str:
    """Those among the rows, in words. Stock runs other code for them, so they can flatter a mean."""
    special = rows.loc[is_special_bag(rows) & rows["speedup"].notna(), ["mode", "padding_idx"]]
    kinds = {"max": (special["mode"] == "max").any(), "padded": special["padding_idx"].notna().any()}
    return f"{words.listing(kind for kind in kinds if kinds[kind])} bags" if len(special) else ""


def choices(rows: pd.DataFrame, *, deterministic: bool = False) -> Iterator[Choice]:
    """From enriched rows."""
    rows = ranking.slim(rows)
    ops = rows[(rows["suite_kind"] == "op") & (rows["sparse"] != "returned")]
    for (op, sparse), race in ops.groupby(["suite", ops["sparse"].notna()], sort=False):
        if best := ranking.pick(race, "time_median_s", deterministic=deterministic):
            own = race[(race["impl"] == best.impl) & race["ok"]]
            usage = own["usage"].iloc[0] if pd.notna(own["usage"].iloc[0]) else None
            if usage and sparse and own["origin"].iloc[0] == "ours" and own["sparse_gradient"].iloc[0]:
                usage = f"{usage.removesuffix(')')}, coalesce=True)"
            yield Choice(
                *(str(op), bool(sparse), best.impl, usage),
                gains=gains(own),
                level=best.level,
                deterministic=bool(own["repeatable"].all()),
                cases=best.cases,
                cases_inexact=int(((race["impl"] == best.impl) & (race["status"] == "inexact")).sum()),
                cases_raced=race["case"].nunique(),
                bags=special_bags(own),
                stays_dense=bool(sparse and not own["sparse_gradient"].any()),
            )


@dataclass(frozen=True, eq=False)
class Standing:
    """How one implementation fared, case by case. With no `impl`, how our deterministic kernels did."""

    impl: str | None
    duels: pd.DataFrame
    rivals: dict[str, str]  # the origin of each
    ruled_out_of: list[str]

    @property
    def name(self) -> str:
        return self.impl or "embedlab"

    @cached_property
    def losses(self) -> pd.DataFrame:
        """The worst comes first."""
        return self.duels[self.duels["verdict"] == verdicts.SLOWER].sort_values("lead")

    @property
    def summary(self) -> str:
        barred = (
            self.ruled_out_of and f"A failure rules {self.name} out of {words.listing(self.ruled_out_of)}. "
        )
        if self.duels.empty:
            return f"{barred or ''}No case has a ranked time for both {self.name} and a rival."
        won, level, lost = (
            (self.duels["verdict"] == name).sum()
            for name in (verdicts.FASTER, verdicts.CLOSE, verdicts.SLOWER)
        )
        who = self.impl or "embedlab's deterministic kernel"
        speeds = [f"{words.times(ranking.geomean(self.duels['lead']))} as fast on average"] * bool(self.impl)
        speeds += [f"{words.times(self.losses['lead'].min())} as fast in its worst loss"] * bool(lost)
        close = f"; {level} {'is' if level == 1 else 'are'} too close to call" * bool(level)
        bags = special_bags(self.duels) if self.impl else ""
        stock = [name for name, origin in self.rivals.items() if origin == "stock"]
        named = ["stock torch's spellings"] if len(stock) > 1 else stock
        rivals = words.listing([*named, *(name for name in self.rivals if name not in stock)])
        against = f"the fastest of {rivals}" if len(self.rivals) > 1 else rivals
        return (
            f"{barred or ''}Of {words.count(len(self.duels), 'case')}, each against {against}, "
            f"{who} wins {won} and loses {lost}{close}."
            + (f" It is {words.listing(speeds)}." if speeds else "")
            + (f" The average includes {bags}." if bags else "")
        )


def standing(rows: pd.DataFrame, impl: str | None = None) -> Standing:
    ours = (rows["origin"] == "ours") & (rows["sum_order"] != "atomic")
    barred = rows.loc[(ours if impl is None else rows["impl"] == impl) & rows["ruled_out"], "suite"]
    rivals = ranking.sides(rows, impl)[1]
    origins = dict(zip(rivals["impl"], rivals["origin"], strict=True))
    return Standing(impl, ranking.duels(rows, impl), origins, list(barred.unique()))


def losses(rows: pd.DataFrame) -> pd.DataFrame:
    """Every case that our deterministic kernel clearly loses, studies' included. The worst comes first."""
    return standing(rows).losses


def inexact(rows: pd.DataFrame) -> str:
    """Who is `inexact`, by how much, and what follows from that. Empty if nobody is."""
    if (rows := rows[rows["status"] == "inexact"]).empty:
        return ""
    who, worst = words.listing(rows["impl"].unique()), words.percent(rows["rel_error"].max())
    baseline = " Speed-ups are still over stock's time." * bool((rows["impl"] == BASELINE).any())
    return (
        f"Inexact, and so not ranked: {words.count(len(rows), 'row')} of {who}. "
        f"Rounding in long sums puts a result off by up to {worst} of its largest value.{baseline}"
    )


def cost_of_determinism(races: Sequence[ranking.Race]) -> str:
    prices = {race: price for race in races if (price := race.price) is not None}
    if not prices:
        return "No race has a deterministic implementation to set against its fastest."
    costly = {race: price for race, price in prices.items() if price > 1}
    total = words.count(len(prices), "race") + " with a deterministic entry" * (len(prices) < len(races))
    if not costly:
        return f"Determinism costs nothing in {total}: a deterministic implementation matches the fastest."
    worst = max(costly, key=costly.__getitem__)
    assert worst.fastest and worst.steadiest
    return (
        f"Determinism costs time in {len(costly)} of {total}. It costs most in {worst.name}, where "
        f"{worst.steadiest.impl} takes {words.times(costly[worst])} the time of {worst.fastest.impl}."
    )


def replayed(rows: pd.DataFrame) -> pd.DataFrame:
    """For each recorded kind of call: its time as the model made it, and with the fastest like for like.

    Times are summed over its phases, and the busiest comes first.
    """
    timed = ranking.like_for_like(rows[rows["site"].notna()])
    found = []
    for (op, workload), kind in timed.groupby(["suite", "workload"], sort=False):
        made = kind[kind["impl"] == kind["recorded_impl"]]
        if made.empty:
            continue
        spoilt = kind["impl"].isin(kind.loc[~kind["ok"], "impl"])
        allowed = ~(kind["ruled_out"] | spoilt) | (kind["impl"] == kind["recorded_impl"])
        # A sparse backward goes with its family's forward, and what has no row of its own runs as made.
        routes = {
            family: pd.concat([own, made]).drop_duplicates("case")
            for family, own in kind[allowed & kind["case"].isin(made["case"])].groupby("family")
        }
        family, best = min(routes.items(), key=lambda route: route[1]["time_median_s"].sum())
        first, as_made_s = kind.iloc[0], made["time_median_s"].sum()
        found.append(
            {"site": first["site"], "op": op, "workload": workload, "calls": int(first["recorded_calls"])}
            | {
                "as_made_s": as_made_s,
                "gain": as_made_s / best["time_median_s"].sum(),
                "impl": family if verdicts.of_totals(best, made) == verdicts.FASTER else None,
            }
        )
    table = pd.DataFrame(found, columns=["site", "op", "workload", "calls", "as_made_s", "gain", "impl"])
    return table.iloc[(-table["calls"] * table["as_made_s"]).argsort(kind="stable")]
