"""What to use for each op, by how much, and where we lose. The terminal and the dashboard both say this."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from suites.model.measurement import BASELINE
from suites.results import ranking, words


@dataclass(frozen=True)
class Choice:
    """The fastest implementation of one op, for dense or for sparse gradients."""

    op: str
    sparse: bool
    impl: str
    usage: str | None
    gains: dict[str, float]  # its speed over stock's dense call, by phase
    level: list[str]  # others that tie with it

    @property
    def label(self) -> str:
        return f"{self.op}, sparse" if self.sparse else self.op

    @property
    def gain(self) -> str:
        if self.impl == BASELINE:
            return "nothing beat it clearly" if self.gains else ""
        return ", ".join(f"{words.times(gain)} {words.spaced(phase)}" for phase, gain in self.gains.items())


def choices(rows: pd.DataFrame) -> Iterator[Choice]:
    """From enriched rows. A failure in any of an op's cases rules an implementation out."""
    ops = rows[(rows["suite_kind"] == "op") & (rows["sparse"] != "returned")]
    for (op, sparse), race in ops.groupby(["suite", ops["sparse"].notna()], sort=False):
        if best := ranking.pick(race, "time_median_s"):
            own = race[race["impl"] == best.impl]
            gains = own.groupby("phase", sort=False)["speedup"].agg(ranking.geomean).dropna().to_dict()
            usage = own["usage"].iloc[0] if pd.notna(own["usage"].iloc[0]) else None
            if usage and sparse and own["origin"].iloc[0] == "ours" and own["sparse_gradient"].iloc[0]:
                usage = f"{usage.removesuffix(')')}, coalesce=True)"
            yield Choice(
                str(op), bool(sparse), best.impl, usage, {str(k): v for k, v in gains.items()}, best.level
            )


def losses(rows: pd.DataFrame) -> pd.DataFrame:
    """Every case that our deterministic kernel clearly loses, studies' included. The worst comes first."""
    duels = ranking.duels(rows)
    return duels[duels["outcome"] == "lost"].sort_values("lead")


def replayed(rows: pd.DataFrame) -> pd.DataFrame:
    """For each recorded kind of call: its time as the model made it, and with the fastest like for like.

    Times are summed over its phases, and the busiest comes first.
    """
    timed = ranking.like_for_like(rows[rows["site"].notna()])
    ruled_out = rows.loc[rows["status"].isin(["wrong", "crashed", "timeout"]), ["suite", "workload", "impl"]]
    found = []
    for (op, workload), kind in timed.groupby(["suite", "workload"], sort=False):
        made = kind[kind["impl"] == kind["recorded_impl"]].set_index("case")["time_median_s"]
        if made.empty:
            continue
        failed = ruled_out.loc[(ruled_out["suite"] == op) & (ruled_out["workload"] == workload), "impl"]
        kind = kind[~kind["impl"].isin(failed) & kind["case"].isin(made.index)]
        # A sparse backward goes with its own maker's forward, and what has no row of its own runs as made.
        times = kind.pivot_table("time_median_s", "case", kind["impl"].str.removesuffix("-sparse"))
        totals = times.apply(lambda column, made=made: column.fillna(made)).sum()
        first = kind.iloc[0]
        gain = made.sum() / totals.min()
        found.append(
            {"site": first["site"], "op": op, "workload": workload, "calls": int(first["recorded_calls"])}
            | {
                "as_made_s": made.sum(),
                "gain": gain,
                "impl": totals.idxmin() if gain > ranking.LEVEL else None,
            }
        )
    table = pd.DataFrame(found, columns=["site", "op", "workload", "calls", "as_made_s", "gain", "impl"])
    return table.iloc[(-table["calls"] * table["as_made_s"]).argsort(kind="stable")]
