"""Steps in what has no noise. They are the gates of a comparison, between one run and the next."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from suites.model.measurement import MEASURED, Row
from suites.results import words
from suites.results.gates import GUARDED, failed_gates, status_text
from suites.results.history.step import Step
from suites.results.history.tracks import Track


def steps(track: Track, peak_tolerance: float) -> Iterator[Step]:
    def fails(gate: str, base: Row, head: Row) -> bool:
        return gate in failed_gates(base, head, True, peak_tolerance)

    rows = track.rows[track.rows["status"] != "skipped"]
    good = rows[rows["status"].isin(MEASURED)]  # so a crash in between hides no change
    promised = good[good["sum_order"] != "atomic"]
    for measure, gate, among, column in (
        ("status", "fails", rows, "status"),
        ("peak", "peak", good, "peak_bytes"),
        ("determinism", "determinism", promised, "deterministic"),
        ("bits", "bits", promised[promised["deterministic"].eq(True)], "digest"),
    ):
        for earlier, before, after, newest in _changes(track, among, column):
            base, head = (track.runs[row["position"]] for row in (before, after))
            worse = fails(gate, before, after)
            if not (worse or fails(gate, after, before)):
                continue
            if after["origin"] not in GUARDED and base["torch_version"] == head["torch_version"]:
                continue
            restored = measure == "bits" and after["digest"] in earlier
            undone = not (fails(gate, before, newest) if worse else fails(gate, newest, before))
            text, ratio = _words(measure, before, after, restored)
            yield Step(measure, text, worse and not restored, undone, after, head, base, head, ratio)
    yield from _failing_at_once(track, rows)


def _failing_at_once(track: Track, rows: pd.DataFrame) -> Iterator[Step]:
    """Rows that the track's first commit lacks, and that failed when they were first run."""
    keys = ["case", "impl"]
    firsts = rows.drop_duplicates(keys)
    newest = {
        (case, impl): place
        for place, case, impl in rows.drop_duplicates(keys, keep="last")[keys].itertuples()
    }
    for place in firsts.index[firsts["status"] != "ok"]:
        row = track.row(place)
        head = track.runs[row["position"]]
        earlier = [run for run in track.runs[: row["position"]] if run["commit"] != head["commit"]]
        if earlier and failed_gates(None, row, True):
            undone = not failed_gates(None, track.row(newest[row["case"], row["impl"]]), True)
            text = f"is {status_text(row)} in its first run"
            yield Step("status", text, True, undone, row, head, earlier[-1], head)


def _changes(track: Track, rows: pd.DataFrame, column: str) -> Iterator[tuple[set[object], Row, Row, Row]]:
    """Wherever a line's value moves: its earlier values, the rows on both sides, and its newest row."""
    keys = ["case", "impl"] if column == "status" else ["case", "impl", "input_digest"]
    rows = rows.loc[rows[column].notna(), [*keys, column]]
    codes, values = pd.factorize(rows[column])
    for indices in rows.groupby(keys, dropna=False).indices.values():
        places, line = rows.index.to_numpy()[indices], codes[indices]
        for i in np.flatnonzero(np.diff(line)) + 1:
            before, after, newest = (track.row(places[at]) for at in (i - 1, i, -1))
            yield set(values[np.unique(line[:i])]), before, after, newest


def _words(measure: str, before: Row, after: Row, restored: bool) -> tuple[str, float | None]:
    if measure == "status":
        return f"is {status_text(after)}, and was {before['status']}", None
    if measure == "peak":
        old, new = before["peak_bytes"], after["peak_bytes"]
        share = f" ({new / old - 1:+.0%})" if old else ""
        return f"peaks at {words.size(new)}, from {words.size(old)}{share}", max(new, 1) / max(old, 1)
    if measure == "determinism":
        return "repeats its bits" if after["deterministic"] else "no longer repeats its bits", None
    return "gives its earlier bits again" if restored else "gives other bits", None
