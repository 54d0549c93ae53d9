"""Each study's finding, computed from one run's rows. Needs no torch."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from rich import filesize

PUBLISHED_TOKENS, PUBLISHED_WORDS = 9_000, 30_000
_PUBLISHED = "the published figure is 1.73x (12.6 ms against 7.3 ms at 9,000 x 30,000 on a 2019 GPU)"
_LIBRARIES = {"torch": "stock", "embedlab": "embedlab"}
_WAYS = {
    "torch": "stock in place",
    "torch-clone": "cloning the weight",
    "embedlab": "embedlab in place",
    "embedlab-out-of-place": "embedlab with inplace=False",
}
_OPTIONAL = "op copy_kind share_touched index_bytes distinct_results survives_backward ddp_drift peak_bytes"


def finding(suite: str, rows: pd.DataFrame) -> str | None:
    """A study's closing sentence, or None for any other suite. Only `ok` rows count."""
    if suite not in _CLAUSES:
        return None
    rows = _usable(rows[rows["suite"] == suite])
    lead = ""
    if rows["dtype"].nunique() > 1:
        lead = f"in {rows['dtype'].iloc[0]}, "
        rows = rows[rows["dtype"] == rows["dtype"].iloc[0]]
    text = "; ".join(_CLAUSES[suite](rows)) if len(rows) else ""
    if not text:
        return "No finding: the rows that it compares were filtered out or did not succeed."
    text = lead + text
    return f"{text if text.startswith(('embedlab', 'int32')) else text[0].upper() + text[1:]}."


def sweep(rows: pd.DataFrame) -> pd.DataFrame:
    """Dense time over coalesced sparse time, by op, library and share of elements touched."""
    rows = _usable(rows[rows["suite"] == "label_smoothing"])
    points = [
        (pair.op, library, pair.share_touched, pair.ratio)
        for library in _LIBRARIES
        for pair in _pairs(rows[rows["op"] != "loss"], library, f"{library}-sparse").itertuples()
    ]
    frame = pd.DataFrame(points, columns=["op", "library", "share_touched", "speedup"])
    return frame.sort_values(["op", "library", "share_touched"], ignore_index=True)


def crossover(points: pd.DataFrame) -> float | None:
    """The share above which sparse never pays, for one op and library of `sweep`.

    Interpolated on log scales. None if sparse pays at the largest share tried, or at none.
    """
    points = points.sort_values("share_touched")
    shares, gains = (np.log(points[name].to_numpy(float)) for name in ("share_touched", "speedup"))
    paying = np.flatnonzero(gains > 0)
    if not len(paying) or paying[-1] == len(gains) - 1:
        return None
    between = [paying[-1] + 1, paying[-1]]
    return float(np.exp(np.interp(0, gains[between], shares[between])))


def _usable(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(**{name: np.nan for name in _OPTIONAL.split() if name not in rows})
    return rows[(rows["status"] == "ok") & rows["time_median_s"].notna()]


def _pairs(rows: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """The cases where both ran: the first's columns, the second's ending in _other, and the times' ratio."""
    return _joined(rows[rows["impl"] == first], rows[rows["impl"] == second], ["case"])


def _joined(first: pd.DataFrame, second: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    both = first.merge(second, on=keys, suffixes=("", "_other"))
    return both.assign(ratio=both["time_median_s"] / both["time_median_s_other"])


def _span(ratios: pd.Series) -> str:
    low, high = f"{ratios.min():.2f}x", f"{ratios.max():.2f}x"
    return low if low == high else f"{low} to {high}"


def _typical(ratios: pd.Series) -> str:
    """The geometric mean, and the range behind it."""
    return f"{np.exp(np.log(ratios).mean()):.2f}x" + (f" ({_span(ratios)})" if len(ratios) > 1 else "")


def _figures(value: float, count: int) -> str:
    return np.format_float_positional(value, count, fractional=False, trim="-")


def _time(seconds: float) -> str:
    return f"{_figures(seconds * 1e3, 3)} ms"


def _size(size: float) -> str:
    return "unmeasured memory" if pd.isna(size) else filesize.decimal(int(size))


def _percent(share: float) -> str:
    return f"{_figures(100 * share, 2)}%"


def _gradient_penalty(rows: pd.DataFrame) -> Iterable[str]:
    others = {"embedlab-index-add": "our index_add", "torch-index-add": "stock's index_add", "torch": "stock"}
    prices = [
        f"{_span(pairs['ratio'])} the time of {label}"
        for name, label in others.items()
        if len(pairs := _pairs(rows, "embedlab", name))
    ]
    if not prices:
        return
    low, high = (_percent(share) for share in rows["hottest_share"].agg(["min", "max"]))
    shares = low if low == high else f"{low} to {high}"
    yield f"with {shares} of the lookups on the hottest row, the sorted step takes {', '.join(prices)}"
    outcomes: list[str] = []
    for name, label in ({"embedlab": "sorted"} | others).items():
        if len(own := rows[rows["impl"] == name]):
            spread = max(np.subtract(*np.percentile(s, [75, 25])) / np.median(s) for s in own["samples_s"])
            count = own["distinct_results"].max()
            results = (
                "uncounted results"
                if pd.isna(count)
                else f"{count:.0f} distinct result" + "s" * int(count > 1)
            )
            outcomes.append(f"{label} {'' if outcomes else 'gave '}{results} (time spread {spread:.0%})")
    yield f"at worst, {', '.join(outcomes)}"


def _label_smoothing(rows: pd.DataFrame) -> Iterable[str]:
    losses, gains = rows[rows["op"] == "loss"], []
    for library, label in _LIBRARIES.items():
        for _, pair in _pairs(losses, library, f"{library}-sparse").iterrows():
            gains.append(
                f"{pair['ratio']:.2f}x as fast in {label} (dense {_time(pair['time_median_s'])} and "
                f"{_size(pair['peak_bytes'])}, sparse {_time(pair['time_median_s_other'])} and "
                f"{_size(pair['peak_bytes_other'])})"
            )
    if gains:
        tokens, words = (int(losses[name].iloc[0]) for name in ("lookups", "rows"))
        size = f"{tokens:,} tokens x {words:,} words"
        yield f"at {size}, a sparse gradient makes the backward {' and '.join(gains)}"
        yield _PUBLISHED
    limits: dict[str, list[str]] = {}
    for (op, name), points in sweep(rows).groupby(["op", "library"]):
        if (share := crossover(points)) is not None:
            where = f"below about {_percent(share)} touched"
        elif points["speedup"].iloc[-1] > 1:
            where = f"even at {_percent(points['share_touched'].max())} touched"
        else:
            where = f"at no share tried (from {_percent(points['share_touched'].min())})"
        limits.setdefault(where, []).append(f"{_LIBRARIES[str(name)]}'s {op}")
    if limits:
        places = (f"{where} for {' and '.join(ops)}" for where, ops in limits.items())
        yield f"a coalesced sparse gradient pays {', '.join(places)}"


def _index_width(rows: pd.DataFrame) -> Iterable[str]:
    wide, narrow = (rows[rows["index_dtype"] == name] for name in ("int64", "int32"))
    pairs = _joined(wide, narrow, ["workload", "op", "copy_kind", "phase", "impl"])
    if not len(pairs):
        return
    largest = pairs.sort_values("index_bytes").iloc[-1]
    before, after = _size(largest["index_bytes"]), _size(largest["index_bytes_other"])
    yield f"int32 cuts the index bytes from {before} to {after}"
    copies, ops = pairs[pairs["op"] == "copy"], pairs[pairs["op"] != "copy"]
    speeds = [f"{_span(kind['ratio'])} as fast {name}" for name, kind in copies.groupby("copy_kind")]
    yield f"the copy to the device is {' and '.join(speeds)}" if speeds else "no copy to a GPU was timed"
    for library, label in _LIBRARIES.items():
        speeds = [
            f"{_typical(phase['ratio'])} as fast {name}"
            for name, phase in ops[ops["impl"] == library].groupby("phase", sort=False)
        ]
        if speeds:
            yield f"{label}'s ops run {' and '.join(speeds)}"


def _max_norm(rows: pd.DataFrame) -> Iterable[str]:
    phase = "step" if (rows["phase"] == "step").any() else "forward"
    for name, label in _WAYS.items():
        for _, row in rows[(rows["impl"] == name) & (rows["phase"] == phase)].head(1).iterrows():
            facts = [f"takes {_time(row['time_median_s'])} and {_size(row['peak_bytes'])} a {phase}"]
            if pd.notna(survives := row["survives_backward"]):
                facts.append(f"{'keeps' if survives else 'breaks'} an earlier use of the weight")
            if pd.notna(drift := row["ddp_drift"]):
                facts.append(f"lets DDP replicas drift {drift:.2g} apart" if drift else "has no drift")
            yield f"{label} {', '.join(facts)}"


_CLAUSES: dict[str, Callable[[pd.DataFrame], Iterable[str]]] = {
    "gradient_penalty": _gradient_penalty,
    "label_smoothing": _label_smoothing,
    "index_width": _index_width,
    "max_norm": _max_norm,
}
