"""Each study's finding, computed from one run's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from suites.model.measurement import BASELINE, FAILURES
from suites.results import training, verdicts, words
from suites.results.ranking import geomean
from suites.results.verdicts import CLOSE, FASTER, SLOWER

Parts = Iterator[Any]  # a study yields its answer, and then its figures
_NONE = "No finding: the rows that it compares were filtered out, are not ok or are ruled out."


@dataclass(frozen=True)
class Finding:
    question: str
    answer: str  # in a few plain sentences
    figures: tuple[tuple[str, str], ...] = ()  # label, value


def finding(suite: str, rows: pd.DataFrame) -> Finding | None:
    """None for a suite that is none of the studies. Only `ok` rows count, in the first dtype."""
    if suite not in STUDIES:
        return None
    question, study = STUDIES[suite]
    rows = timed(rows[rows["suite"] == suite])
    answer, *figures = list(study(in_one_dtype(rows)) if len(rows) else ()) or [_NONE]
    if rows["dtype"].nunique() > 1:
        answer += f" That is in {rows['dtype'].iloc[0]}."
    return Finding(question, answer, tuple(figures))


def in_one_dtype(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["dtype"].isin(rows["dtype"][:1])]


def sweep(rows: pd.DataFrame) -> pd.DataFrame:
    """Dense time over coalesced sparse time, by op, sparse implementation and share of elements touched."""
    pairs = _sparse_pairs(timed(rows[(rows["suite"] == "label_smoothing") & (rows["op"] != "loss")]))
    points = pairs[["op", "share_touched"]].assign(
        impl=pairs["impl_other"], speedup=pairs["ratio"], dense=pairs["impl"], verdict=pairs["verdict"]
    )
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


def timed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of one study that a finding may rest on. Enriched rows remember a failure that is hidden."""
    failed = rows["impl"].isin(rows.loc[rows["status"].isin(FAILURES), "impl"])
    failed = rows.get("ruled_out", failed)
    rows = rows.assign(margin=verdicts.margins(rows))
    return rows[(rows["status"] == "ok") & rows["time_median_s"].notna() & ~failed]


def _joined(first: pd.DataFrame, second: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The second's columns end in _other. `ratio` is its speed over the first's, and `verdict` its own."""
    both = first.merge(second, on=keys, suffixes=("", "_other"))
    ratio = both["time_median_s"] / both["time_median_s_other"]
    return both.assign(ratio=ratio, verdict=verdicts.between(both, "_other", "")["verdict"])


def _doubt(pairs: pd.DataFrame) -> str:
    """Ends a sentence about the pairs' ratios."""
    if not (close := int((pairs["verdict"] == CLOSE).sum())):
        return "."
    if len(pairs) == 1:
        return ". That is too close to call."
    if close == len(pairs):
        return ". Every comparison is too close to call."
    return f". Of the {len(pairs)} comparisons, {close} {'is' if close == 1 else 'are'} too close to call."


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
    pairs = pairs[pairs["impl_other"] == rival]
    price = f"{words.span(pairs['ratio'])} as long as with {rival}"
    slower = int((pairs["verdict"] == FASTER).sum())  # the verdict is the rival's
    cost = f"slower in {slower} of {words.count(len(pairs), 'case')}" if slower else "never clearly slower"
    yield (
        f"The deterministic backward was {cost}. "
        f"With {pairs['impl'].iloc[0]} the step takes {price}, its fastest rival{_doubt(pairs)}"
    )
    yield "Lookups on the hottest row", words.span(rows["hottest_share"], words.percent)
    for impl, own in rows.groupby("impl", sort=False):
        spread = max(words.spread_of(samples) for samples in own["samples_s"])
        facts = f"{words.span(own['time_median_s'], words.seconds)}, spread at most {words.percent(spread)}"
        if own["distinct_results"].count():
            facts += f", at most {words.count(int(own['distinct_results'].max()), 'distinct result')}"
        yield str(impl), facts


def _label_smoothing(rows: pd.DataFrame) -> Parts:
    pairs, points = _sparse_pairs(rows[rows["op"] == "loss"]), sweep(rows)
    losses = pairs.to_dict("records")
    if len(points):
        sentences = (text for op, own in points.groupby("op") for text in _when_sparse_pays(str(op), own))
        yield " ".join(sentences).removesuffix(".") + _doubt(points)
    if losses:
        size = f"{losses[0]['lookups']:,.0f} tokens x {losses[0]['rows']:,.0f} words"
        gains = (
            f"{words.times(x['ratio'])} as fast with {x['impl_other']} as with {x['impl']}" for x in losses
        )
        gain = f"At {size}, the loss's backward is {words.listing(gains)}{_doubt(pairs)}"
        yield ("Label smoothing", gain) if len(points) else gain
        for loss, end in ((loss, end) for loss in losses for end in ("", "_other")):
            yield loss[f"impl{end}"], _cost(loss[f"time_median_s{end}"], loss[f"peak_bytes{end}"])
        yield "Published", "1.73× (12.6 ms against 7.3 ms) at 9,000 x 30,000, on a 2019 GPU"
    for (op, impl), line in points.groupby(["op", "impl"]):
        verbs = {FASTER: "pays", SLOWER: "does not pay", CLOSE: "is too close to call"}
        found = [f"{verbs[name]} at {_shares(line, name)}" for name in verbs if name in set(line["verdict"])]
        if share := clear_crossover(line):
            found.append(f"breaks even at about {words.percent(float(f'{share:.2g}'))}")
        yield f"{impl} in {op}", "; ".join(found)


def clear_crossover(line: pd.DataFrame) -> float | None:
    """`crossover`, where sparse clearly wins on one side of it and clearly loses on the other."""
    return crossover(line) if {FASTER, SLOWER} <= set(line["verdict"]) else None


def _shares(line: pd.DataFrame, verdict: str) -> str:
    return (
        words.listing(map(words.percent, line.loc[line["verdict"] == verdict, "share_touched"])) + " touched"
    )


def _when_sparse_pays(op: str, points: pd.DataFrame) -> Iterator[str]:
    """One sentence if it holds for every library, and else one for each."""
    found = {str(dense): _where_it_pays(line) for dense, line in points.groupby("dense")}
    if len(found) > 1 and len(said := set(found.values())) == 1:
        yield f"For {op}, the sparse gradient was {said.pop()}."
    else:
        yield from (f"For {op}, {dense}'s sparse gradient was {where}." for dense, where in found.items())


def _where_it_pays(line: pd.DataFrame) -> str:
    won = line["verdict"] == FASTER
    if not won.any():
        return "never faster" if (line["verdict"] == SLOWER).all() else "never clearly faster"
    if won.all():
        return "faster in every case"
    shares = line.loc[won, "share_touched"]
    if won.is_monotonic_decreasing and len(shares) > 1:
        return f"faster with up to {words.percent(shares.max())} of the input touched"
    return f"clearly faster only with {words.listing(map(words.percent, shares), 'or')} of the input touched"


def _index_width(rows: pd.DataFrame) -> Parts:
    rows = rows.assign(margin=verdicts.margins_alone(rows))  # each width is a case of its own
    wide, narrow = (rows[rows["index_dtype"] == name] for name in ("int64", "int32"))
    if (pairs := _joined(wide, narrow, ["workload", "op", "copy_kind", "phase", "impl"])).empty:
        return
    largest = pairs.sort_values("index_bytes").iloc[-1]
    before, after = words.size(largest["index_bytes"]), words.size(largest["index_bytes_other"])
    speed = words.span(pairs["ratio"])
    yield (
        f"int32 cuts the largest indices from {before} to {after}. "
        f"It runs {speed} as fast as int64{_doubt(pairs)}"
    )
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
    pair = _joined(safe[:1], unsafe[:1], ["phase"])
    price, best, in_place = pair[["ratio", "impl", "impl_other"]].iloc[0]
    yield (
        f"A {phase} takes {words.times(price)} as long with {best}, which leaves the table alone, "
        f"as with {in_place}, which changes it{_doubt(pair)}"
    )
    for row in rows.to_dict("records"):
        facts = [_cost(row["time_median_s"], row["peak_bytes"])]
        if pd.notna(survives := row["survives_backward"]):
            facts.append(f"{'keeps' if survives else 'breaks'} an earlier use of the weight")
        if pd.notna(drift := row["ddp_drift"]):
            facts.append(f"DDP replicas drift {drift:.2g} apart" if drift else "no drift")
        yield row["impl"], ", ".join(facts)


def _graph_network(rows: pd.DataFrame) -> Parts:
    stock, sentences = rows[rows["impl"] == BASELINE], []
    for impl, how in (("embedlab-enable", "Under"), ("embedlab-enable-compile", "Compiled under")):
        if not (pairs := _joined(stock, rows[rows["impl"] == impl], ["case"])).empty:
            sentences.append(
                f"{how} embedlab.enable(), the step is {words.span(pairs['ratio'])} as fast "
                f"as in eager stock torch{_doubt(pairs)}"
            )
    if not sentences:
        return
    yield " ".join(sentences)
    for row in rows.to_dict("records"):
        facts = _cost(row["time_median_s"], row["peak_bytes"])
        if pd.notna(distinct := row["distinct_results"]):
            facts += f", {words.count(int(distinct), 'distinct result')}"
        yield row["impl"], facts


STUDIES: dict[str, tuple[str, Callable[[pd.DataFrame], Parts]]] = {
    "gradient_penalty": ("What does a deterministic backward cost?", _gradient_penalty),
    "label_smoothing": ("When does a sparse gradient pay?", _label_smoothing),
    "index_width": ("What do int32 indices and offsets save?", _index_width),
    "max_norm": ("What does it cost to leave the table alone under max_norm?", _max_norm),
    "graph_network": ("What does an unchanged graph network gain?", _graph_network),
    "training_step": ("When do dense gradients, sparse ones or a fused optimizer pay?", training.parts),
}
