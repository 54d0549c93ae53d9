"""Each row's times over a track's runs, with stock as the control.

There are two controls. Stock's row of the same case shares all that the machine does to that case, but
brings its own noise. The median of all stock's rows in a run has next to none, but misses what only some
cases feel.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from suites.model.measurement import MEASURED
from suites.results.gates import GUARDED
from suites.results.history import changepoints

_KEYS = ["case", "impl", "input_digest"]


@dataclass(frozen=True)
class Line:
    """One implementation on one case with the same inputs. Times are logarithms."""

    places: np.ndarray  # of its rows in the table that it was drawn from
    positions: np.ndarray
    raw: np.ndarray
    controlled: list[np.ndarray]  # against each control, the quietest first; empty if stock did not run
    throttled: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.controlled[0] if self.controlled else self.raw


class Controls:
    def __init__(self, stock: pd.DataFrame, runs: int) -> None:
        self._by_case = (
            timed(stock).pivot(index="position", columns="case", values="log").reindex(range(runs))
        )
        self.slowness = _slowness(self._by_case)

    def lines(self, rows: pd.DataFrame) -> Iterator[Line]:
        """Those with at least two points."""
        rows = timed(rows)
        rows = rows[[*_KEYS, "origin", "position", "log"]].assign(throttled=rows["throttled_samples"] > 0)
        for _, own in rows.groupby(_KEYS, dropna=False):
            positions, raw, case = own["position"].to_numpy(), own["log"].to_numpy(), own["case"].iloc[0]
            controls = [self.slowness[positions]]
            if case in self._by_case and own["origin"].iloc[0] in GUARDED:
                controls.append(self._by_case[case].to_numpy()[positions])
            controls = [control for control in controls if np.isfinite(control).mean() >= 0.5]
            kept = np.isfinite(sum(controls, raw))
            if kept.sum() >= 2:
                views = sorted(((raw - control)[kept] for control in controls), key=changepoints.noise)
                places, throttled = own.index.to_numpy()[kept], own["throttled"].to_numpy()[kept]
                yield Line(places, positions[kept], raw[kept], views, throttled)


def timed(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["status"].isin(MEASURED) & (rows["time_median_s"] > 0)]
    return rows.assign(log=np.log(rows["time_median_s"]))


def level(values: np.ndarray) -> float:
    """A trimmed mean: a median would be noisier, and importing scipy.stats takes a second."""
    cut = (len(values) + 4) // 8
    return float(np.sort(values)[cut : len(values) - cut].mean())


def _slowness(by_case: pd.DataFrame) -> np.ndarray:
    """How slow the machine was in each run, by Tukey's median polish, which allows cases to come and go."""
    slowness = pd.Series(0.0, by_case.index)
    for _ in range(4):
        slowness = (by_case - by_case.sub(slowness, axis=0).median()).median(axis=1)
    return slowness.to_numpy(float)
