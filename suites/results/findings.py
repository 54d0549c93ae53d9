"""Each study's finding, computed from one run's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from suites.model.measurement import BASELINE
from suites.results import training, words
from suites.results.ranking import geomean

Parts = Iterator[Any]  # a study yields its answer, and then its figures
_NONE = "No finding: the rows that it compares were filtered out or did not succeed."


@dataclass(frozen=True)
class Finding:
    question: str
    answer: str  # one sentence
    figures: tuple[tuple[str, str], ...] = ()  # label, value


def finding(suite: str, rows: pd.DataFrame) -> Finding | None:
    """None for a suite that is none of the studies. Only `ok` rows count, in the first dtype."""
    if suite not in _STUDIES:
        return None
    question, study = _STUDIES[suite]
    rows = _timed(rows[rows["suite"] == suite])
    scope = [("Dtype", rows["dtype"].iloc[0])] if rows["dtype"].nunique() > 1 else []
    rows = rows[rows["dtype"] == scope[0][1]] if scope else rows
    answer, *figures = list(study(rows) if len(rows) else ()) or [_NONE]
    return Finding(question, answer, (*scope, *figures))


def sweep(rows: pd.DataFrame) -> pd.DataFrame:
    """Dense time over coalesced sparse time, by op, sparse implementation and share of elements touched."""
    pairs = _sparse_pairs(_timed(rows[(rows["suite"] == "label_smoothing") & (rows["op"] != "loss")]))
    points = pairs[["op", "share_touched"]].assign(impl=pairs["impl_other"], speedup=pairs["ratio"])
    return points.sort_values(["op", "impl", "share_touched"], ignore_index=True)


def crossover(points: pd.DataFrame) -> float | None:
    """The share below which sparse pays and above which it does not, for one op and impl of `sweep`.

    Interpolated on log scales. None where the points show no single such share.
    """
    shares, gains = (np.log(points[name].to_numpy(float)) for name in ("share_touched", "speedup"))
    paying = int((gains > 0).sum())
    if not 0 < paying < len(gains) or (gains[:paying] <= 0).any():
        return None
    return float(np.exp(np.interp(0, gains[[paying, paying - 1]], shares[[paying, paying - 1]])))


def _timed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows["status"] == "ok") & rows["time_median_s"].notna()]


def _joined(first: pd.DataFrame, second: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The first's columns, the second's ending in _other, and the ratio of their times."""
    both = first.merge(second, on=keys, suffixes=("", "_other"))
    return both.assign(ratio=both["time_median_s"] / both["time_median_s_other"])


def _sparse_pairs(rows: pd.DataFrame) -> pd.DataFrame:
    """Stock's and our dense rows, each with its sparse one."""
    rows = rows[rows["origin"].isin(["stock", "ours"])]
    sparse = rows["sparse_gradient"].astype(bool)
    return _joined(rows[~sparse], rows[sparse], ["case", "origin"])


def _cost(seconds: float, peak: float) -> str:
    return words.seconds(seconds) + ("" if pd.isna(peak) else f" and {words.size(peak)}")


def _gradient_penalty(rows: pd.DataFrame) -> Parts:
    sorted_ = (rows["origin"] == "ours") & (rows["sum_order"] != "atomic")
    if (pairs := _joined(rows[sorted_], rows[~sorted_], ["case"])).empty:
        return
    rival = pairs.groupby("impl_other")["ratio"].agg(geomean).idxmax()
    price = words.span(pairs.loc[pairs["impl_other"] == rival, "ratio"])
    yield f"With {pairs['impl'].iloc[0]} the step takes {price} as long as with {rival}, its fastest rival."
    yield "Lookups on the hottest row", words.span(rows["hottest_share"], words.percent)
    for impl, own in rows.groupby("impl", sort=False):
        spread = max(words.spread_of(samples) for samples in own["samples_s"])
        facts = f"{words.span(own['time_median_s'], words.seconds)}, spread at most {words.percent(spread)}"
        if own["distinct_results"].count():
            facts += f", at most {words.count(int(own['distinct_results'].max()), 'distinct result')}"
        yield str(impl), facts


def _label_smoothing(rows: pd.DataFrame) -> Parts:
    losses, points = _sparse_pairs(rows[rows["op"] == "loss"]).to_dict("records"), sweep(rows)
    if losses:
        size = f"{losses[0]['lookups']:,.0f} tokens x {losses[0]['rows']:,.0f} words"
        gains = (f"{words.times(loss['ratio'])} as fast with {loss['impl_other']}" for loss in losses)
        yield f"At {size}, the loss's backward is {words.listing(gains)}."
        for loss, end in ((loss, end) for loss in losses for end in ("", "_other")):
            yield loss[f"impl{end}"], _cost(loss[f"time_median_s{end}"], loss[f"peak_bytes{end}"])
        yield "Published", "1.73× (12.6 ms against 7.3 ms) at 9,000 x 30,000, on a 2019 GPU"
    elif len(points):
        wins = (points["speedup"] > 1).sum()
        yield f"Sparse beats dense in {wins} of {words.count(len(points), 'comparison')}."
    for (op, impl), own in points.groupby(["op", "impl"]):
        paying = own.loc[own["speedup"] > 1, "share_touched"]
        tried = words.span(own["share_touched"], words.percent)
        if share := crossover(own):
            where = f"below about {words.percent(float(f'{share:.2g}'))} touched"
        elif 0 < len(paying) < len(own):
            where = f"only at {words.listing(map(words.percent, paying))} touched, of the shares from {tried}"
        else:
            where = f"at {'every' if len(paying) else 'no'} share tried ({tried})"
        yield f"{impl} in {op}", f"pays {where}"


def _index_width(rows: pd.DataFrame) -> Parts:
    wide, narrow = (rows[rows["index_dtype"] == name] for name in ("int64", "int32"))
    if (pairs := _joined(wide, narrow, ["workload", "op", "copy_kind", "phase", "impl"])).empty:
        return
    largest = pairs.sort_values("index_bytes").iloc[-1]
    before, after = words.size(largest["index_bytes"]), words.size(largest["index_bytes_other"])
    speed = words.span(pairs["ratio"])
    yield f"int32 cuts the largest indices from {before} to {after}, and runs {speed} as fast."
    copies = "Copy to the GPU, " + pairs["copy_kind"].astype("string")
    labels = copies.fillna(pairs["impl"] + " " + pairs["phase"])
    for label, ratios in pairs["ratio"].groupby(labels, sort=False):
        spread = f" ({words.span(ratios)})" if len(ratios) > 1 else ""
        yield label, f"{words.times(geomean(ratios))} as fast{spread}"


def _max_norm(rows: pd.DataFrame) -> Parts:
    phase = "step" if (rows["phase"] == "step").any() else "forward"
    rows = rows[rows["phase"] == phase].drop_duplicates("impl")
    safe = rows[rows["survives_backward"].eq(True)].sort_values("time_median_s")
    unsafe = rows[rows["survives_backward"].eq(False)].sort_values("time_median_s")
    if safe.empty or unsafe.empty:
        return
    best, in_place = safe.iloc[0], unsafe.iloc[0]
    price = words.times(best["time_median_s"] / in_place["time_median_s"])
    yield f"A {phase} takes {price} as long with {best['impl']} as in place with {in_place['impl']}."
    for row in rows.to_dict("records"):
        facts = [_cost(row["time_median_s"], row["peak_bytes"])]
        if pd.notna(survives := row["survives_backward"]):
            facts.append(f"{'keeps' if survives else 'breaks'} an earlier use of the weight")
        if pd.notna(drift := row["ddp_drift"]):
            facts.append(f"DDP replicas drift {drift:.2g} apart" if drift else "no drift")
        yield row["impl"], ", ".join(facts)


def _graph_network(rows: pd.DataFrame) -> Parts:
    ours = rows["origin"] == "ours"
    if (pairs := _joined(rows[rows["impl"] == BASELINE], rows[ours], ["case"])).empty:
        return
    yield f"Under embedlab.enable() the step is {words.span(pairs['ratio'])} as fast as on stock's kernels."
    for row in rows.to_dict("records"):
        facts = _cost(row["time_median_s"], row["peak_bytes"])
        if pd.notna(distinct := row["distinct_results"]):
            facts += f", {words.count(int(distinct), 'distinct result')}"
        yield row["impl"], facts


_STUDIES: dict[str, tuple[str, Callable[[pd.DataFrame], Parts]]] = {
    "gradient_penalty": ("What does a deterministic backward cost?", _gradient_penalty),
    "label_smoothing": ("When does a sparse gradient pay?", _label_smoothing),
    "index_width": ("What do int32 indices and offsets save?", _index_width),
    "max_norm": ("What does it cost to leave the table alone under max_norm?", _max_norm),
    "graph_network": ("What does an unchanged graph network gain?", _graph_network),
    "training_step": ("When do dense gradients, sparse ones or a fused optimizer pay?", training.parts),
}
