"""Steps in time, with stock as the control.

There are two controls. Stock's row of the same case shares all that the machine does to that case, but
brings its own noise. The median of all stock's rows in a run has next to none, but misses what only some
cases feel. Steps are sought against the one that leaves less noise, and must show against the other too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from suites.model.measurement import MEASURED
from suites.results import words
from suites.results.gates import GUARDED
from suites.results.history import changepoints
from suites.results.history.changepoints import SHORTEST, Change
from suites.results.history.step import Step
from suites.results.history.tracks import Track

_CONFIRMING = 0.4  # the share of a step that must show in every other view
_NEAR = 15  # points on each side that confirm a step; further off, the other control may step by itself


@dataclass(frozen=True)
class Line:
    """One implementation on one case with the same inputs. Times are logarithms."""

    places: np.ndarray  # of its rows in the track
    positions: np.ndarray
    raw: np.ndarray
    controlled: list[np.ndarray]  # against each control, the quietest first; empty if stock did not run

    @property
    def values(self) -> np.ndarray:
        return self.controlled[0] if self.controlled else self.raw


def _lines(track: Track) -> list[Line]:
    rows, stock = _timed(track.rows), _timed(track.stock)
    if not track.moves("torch_version"):  # nothing else changes stock or a peer
        rows = rows[rows["origin"].isin(GUARDED)]
    by_case = stock.pivot(index="position", columns="case", values="log").reindex(range(len(track.runs)))
    whole, found = _slowness(by_case), []
    for _, own in rows[["case", "impl", "input_digest", "origin", "position", "log"]].groupby(
        ["case", "impl", "input_digest"], dropna=False
    ):
        positions, raw, case = own["position"].to_numpy(), own["log"].to_numpy(), own["case"].iloc[0]
        controls = [whole[positions]]
        if case in by_case and own["origin"].iloc[0] in GUARDED:
            controls.append(by_case[case].to_numpy()[positions])
        controls = [control for control in controls if np.isfinite(control).mean() >= 0.5]
        kept = np.isfinite(sum(controls, raw))
        if kept.sum() >= 2 * SHORTEST:
            views = sorted(((raw - control)[kept] for control in controls), key=changepoints.noise)
            found.append(Line(own.index.to_numpy()[kept], positions[kept], raw[kept], views))
    return found


def steps(track: Track, threshold: float) -> Iterator[Step]:
    lines, upgrades, least = _lines(track), track.moves("torch_version"), math.log1p(threshold)
    for line, changes in zip(lines, changepoints.find([line.values for line in lines]), strict=True):
        cuts = np.searchsorted(line.positions, upgrades).tolist()
        sized = [(change, _size(line, change, cuts)) for change in changes]
        sized = [(change, size) for change, size in sized if abs(size) > least]
        for number, (change, size) in enumerate(sized):
            row = track.row(line.places[change.place])
            first, base, head = (
                track.runs[line.positions[i]] for i in (change.place, change.earliest - 1, change.latest)
            )
            if row["origin"] not in GUARDED and base["torch_version"] == head["torch_version"]:
                continue
            left = sum(later for _, later in sized[number:]) * np.sign(size)
            now = words.seconds(math.exp(np.median(line.raw[change.place : change.stop])))
            text = (
                f"takes {math.expm1(size):.0%} longer"
                if size > 0
                else f"takes {-math.expm1(size):.0%} less time"
            )
            text += f", at {now}" + ("" if line.controlled else ", with no stock row to rule out the machine")
            yield Step("time", text, size > 0, bool(left <= least), row, first, base, head, math.exp(size))


def _timed(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["status"].isin(MEASURED) & (rows["time_median_s"] > 0)]
    return rows.assign(log=np.log(rows["time_median_s"]))


def _slowness(by_case: pd.DataFrame) -> np.ndarray:
    """How slow the machine was in each run, by Tukey's median polish, which allows cases to come and go."""
    slowness = pd.Series(0.0, by_case.index)
    for _ in range(4):
        slowness = (by_case - by_case.sub(slowness, axis=0).median()).median(axis=1)
    return slowness.to_numpy(float)


def _level(values: np.ndarray) -> float:
    """A trimmed mean: a median would be noisier, and importing scipy.stats takes a second."""
    cut = (len(values) + 4) // 8
    return float(np.sort(values)[cut : len(values) - cut].mean())


def _size(line: Line, change: Change, upgrades: list[int]) -> float:
    """The step's log ratio, or 0 if another view does not show enough of it."""

    def shift(values: np.ndarray, start: int, stop: int) -> float:
        return _level(values[change.place : stop]) - _level(values[start : change.place])

    size, others = shift(line.values, change.start, change.stop), line.controlled[1:]
    start = max(change.start, change.place - _NEAR, *(cut for cut in upgrades if cut < change.earliest))
    stop = min(change.stop, change.place + _NEAR, *(cut for cut in upgrades if cut > change.latest))
    if any(change.earliest <= cut <= change.latest for cut in upgrades):
        others = [*others, line.raw]  # the upgrade may have changed the control itself
    return (
        size if all(shift(values, start, stop) * size >= _CONFIRMING * size**2 for values in others) else 0.0
    )
