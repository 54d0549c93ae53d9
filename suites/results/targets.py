"""Judging runs against speed targets, as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from suites.model.measurement import BASELINE, MEASURED
from suites.results import ranking

ADDS = "suite in ('index_add', 'scatter_add') and phase == 'forward'"
BAG_STEPS = "suite == 'training_step' and calls == 1 and optimizer in ('sgd', 'adagrad')"


@dataclass(frozen=True)
class Target:
    name: str
    cases: str  # a DataFrame.query over `races`
    against: str  # one of its columns
    goal: float
    summary: Callable[[pd.Series], float] = ranking.geomean
    ours: str = "ours"  # the column that `against` is divided by


def races(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each case: our seconds, and those of whatever we are measured against.

    An `inexact` row is never the best peer, but its time stands where a target names its implementation.
    """
    judged = (rows.suite_kind == "op") | rows.suite.isin(["graph_network", "training_step"])
    # A step without accumulation is judged with sparse gradients, and one with it with dense ones.
    other_kind = (rows.suite == "training_step") & (rows.sparse_gradient.eq(True) != (rows.calls == 1))
    other_kind &= ~(rows.optimizer.isin(["adam"]) & (rows.impl == BASELINE))  # stock has no sparse Adam step
    rows = rows[judged & rows.status.isin(MEASURED) & ~(other_kind & (rows.origin != "peer"))]
    rows = ranking.like_for_like(ranking.enrich(rows))
    ours = ranking.sorted_kernels(rows).set_index("case")
    duels = ranking.duels(rows).set_index("case")

    def fastest(chosen: pd.Series) -> pd.Series:
        return rows[chosen].groupby("case").time_median_s.min()

    stock = (rows.impl == BASELINE) | (rows.sparse_gradient & (rows.origin == "stock"))
    return ours.assign(
        ours=ours.time_median_s,
        # The run's quickest backward is nearly all autograd's own time, which every backward pays.
        ideal=ours.floor_s + rows.time_median_s[rows.phase == "backward"].min(),
        stock=fastest(stock),
        peer=duels.time_median_s_rival,
        peer_name=duels.impl_rival,
        deterministic=fastest(rows.impl == "torch-deterministic"),
        fused=fastest(rows.impl == "fbgemm"),
        indexing=fastest(rows.impl == "torch-indexing"),
        enabled=fastest(rows.impl == "embedlab-enable"),
        is_op=ours.suite_kind == "op",
        atomic=fastest(stock | (rows.sum_order == "atomic")),
        copy=ours.floor_bytes.astype(float) / ours.copy_bytes_per_s,
        floor_bytes=ours.floor_bytes.astype(float),
        sparse=ours["sparse"].fillna("").mask((ours.suite == "training_step") & (ours.calls == 1), "applied"),
        mode=ours["mode"].fillna(""),
        layout=ours.layout.fillna(""),
        padded=ours.padding_idx.notna(),
        clips=ours.max_norm.notna(),
    )


def ratios(table: pd.DataFrame, target: Target) -> pd.Series:
    chosen = table.query(target.cases, engine="python")
    return (chosen[target.against] / chosen[target.ours]).dropna()


def report(runs: dict[str, pd.DataFrame], targets: Sequence[Target]) -> Iterator[str]:
    yield f"| Target | Goal | {' | '.join(runs)} |"
    yield "|---" * (2 + len(runs)) + "|"
    for target in targets:
        cells = []
        for table in runs.values():
            found = ratios(table, target)
            value = target.summary(found) if len(found) else float("nan")
            text = f"{value:.2f}" if value >= target.goal else f"**{value:.2f}**"
            count = f"{(found >= target.goal).sum()} of {len(found)}" if target.summary is min else len(found)
            cells.append(f"{text} ({count})" if len(found) else "")
        yield f"| {target.name} | {target.goal:g} | {' | '.join(cells)} |"
    misses = []
    for target in (t for t in targets if t.summary is min):
        for table in runs.values():
            found = ratios(table, target)
            for case, ratio in found[found < target.goal].sort_values().items():
                rival = table.peer_name[str(case)] if target.against == "peer" else target.against
                misses.append(f"| `{case}` | {rival} | {ratio:.2f} |")
    if misses:
        yield "\n| Cases below a goal that holds for each | Against | Ratio |\n|---|---|---|"
        yield from misses
