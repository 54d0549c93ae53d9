"""The survey preset's shapes: drawn from a seed, so that nobody can tune for them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from suites.inputs import custom, seeded
from suites.model.cases import Workload

T = TypeVar("T")

_ROWS, _DIM, _LOOKUPS, _BAG_SIZE = (16, 4e6), (2, 1024), (64, 1e6), (1, 200)  # each uniform in its logarithm
_ZIPF = (None, None, 0.7, 1.0, 1.05, 1.3)
_DTYPES = ("float32",) * 5 + ("bfloat16",) * 4 + ("float16",)
# Of a table, and of all the rows looked up. The float64 reference of the latter decides a case's cost.
_MOST_ELEMENTS = {"cpu": (2**26, 2**24), "cuda": (2**29, 2**27)}
_AXES = 8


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

    def draws(self, suite: str, count: int, bags: bool = False) -> Iterator[Draw]:
        """A Latin hypercube: each axis is cut into `count` parts, and every part is drawn once."""
        order, within = (
            seeded.uniform(count * _AXES, f"survey {self.seed} {suite} {part}").reshape(count, _AXES)
            for part in ("order", "within")
        )
        for point in (np.argsort(order, axis=0, kind="stable") + within) / count:
            yield self._draw(*point.tolist(), bags=bags)

    def _draw(self, *point: float, bags: bool) -> Draw:
        of_rows, of_dim, of_lookups, of_bag, of_zipf, of_dtype, oddness, spare = point
        most_in_table, most_looked_up = _MOST_ELEMENTS[self.device_type]
        dim = _between(*_DIM, of_dim)
        if oddness < 0.5:  # as about half of real widths are
            dim = 2 ** round(math.log2(dim))
        rows = _between(_ROWS[0], min(_ROWS[1], most_in_table / dim), of_rows)
        lookups = _between(_LOOKUPS[0], min(_LOOKUPS[1], most_looked_up / dim), of_lookups)
        bag_size = min(lookups, _between(*_BAG_SIZE, of_bag)) if bags else None
        shape = custom.Shape(rows, dim, lookups, bag_size, _pick(_ZIPF, of_zipf))
        return Draw(named(shape), _pick(_DTYPES, of_dtype), spare)


def named(shape: custom.Shape) -> Workload:
    assert shape.rows and shape.dim and shape.lookups
    return replace(custom.named("survey", shape, shape.rows, shape.dim, shape.lookups), source="preset")


def _between(low: float, high: float, share: float) -> int:
    return round(low * math.pow(high / low, share))


def _pick(choices: Sequence[T], share: float) -> T:
    return choices[int(share * len(choices))]
