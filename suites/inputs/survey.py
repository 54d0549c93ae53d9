"""The survey preset's shapes: drawn from a seed, so that nobody can tune for them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from suites.inputs import custom, seeded
from suites.model.cases import Workload

T = TypeVar("T")

_BAG_SIZE = (1, 200)
# Of a table, and of all the rows looked up. The float64 reference of the latter decides a case's cost.
_MOST_ELEMENTS = {"cpu": (2**26, 2**24), "cuda": (2**29, 2**27)}
_AXES = 8


@dataclass(frozen=True)
class Ranges:
    """What is drawn. Each size is uniform in its logarithm."""

    rows: tuple[float, float] = (16, 4e6)
    dim: tuple[float, float] = (2, 1024)
    lookups: tuple[float, float] = (64, 1e6)
    zipf: Sequence[float | None] = (None, None, 0.7, 1.0, 1.05, 1.3)
    dtypes: Sequence[str] = ("float32",) * 5 + ("bfloat16",) * 4 + ("float16",)
    most_elements: float = math.inf  # a lower limit than the device's
    distinct_share: float = 0  # of the draws, in which no row comes twice. It uses up `Draw.spare`


_USUAL = Ranges()


@dataclass(frozen=True)
class Draw:
    load: Workload
    dtype: str
    spare: float  # in [0, 1), for a choice that only one op has

    def pick(self, choices: Sequence[T]) -> T:
        return _pick(choices, self.spare)


@dataclass(frozen=True)
class Survey:
    seed: int
    device_type: str

    def draws(self, suite: str, count: int, bags: bool = False, ranges: Ranges = _USUAL) -> Iterator[Draw]:
        """A Latin hypercube: each axis is cut into `count` parts, and every part is drawn once."""
        order, within = (
            seeded.uniform(count * _AXES, f"survey {self.seed} {suite} {part}").reshape(count, _AXES)
            for part in ("order", "within")
        )
        for point in (np.argsort(order, axis=0, kind="stable") + within) / count:
            yield self._draw(point.tolist(), bags, ranges)

    def _draw(self, point: Sequence[float], bags: bool, ranges: Ranges) -> Draw:
        of_rows, of_dim, of_lookups, of_bag, of_zipf, of_dtype, oddness, spare = point
        most_in_table, most_looked_up = (
            min(n, ranges.most_elements) for n in _MOST_ELEMENTS[self.device_type]
        )
        dim = _between(*ranges.dim, of_dim)
        if oddness < 0.5:  # as about half of real widths are
            dim = 2 ** round(math.log2(dim))
        rows = _between(ranges.rows[0], min(ranges.rows[1], most_in_table / dim), of_rows)
        distinct = spare < ranges.distinct_share
        most = min(ranges.lookups[1], most_looked_up / dim, rows if distinct else math.inf)
        lookups = _between(ranges.lookups[0], most, of_lookups)
        bag_size = min(lookups, _between(*_BAG_SIZE, of_bag)) if bags else None
        load = named(custom.Shape(rows, dim, lookups, bag_size, _pick(ranges.zipf, of_zipf)))
        if distinct:
            load = replace(load, name=f"{load.name}-distinct", distinct=True)
        return Draw(load, _pick(ranges.dtypes, of_dtype), spare)


def named(shape: custom.Shape) -> Workload:
    assert shape.rows and shape.dim and shape.lookups
    return replace(custom.named("survey", shape, shape.rows, shape.dim, shape.lookups), source="preset")


def _between(low: float, high: float, share: float) -> int:
    return round(low * math.pow(high / low, share))


def _pick(choices: Sequence[T], share: float) -> T:
    return choices[int(share * len(choices))]
