"""Does `embedlab.enable()` ever slow a call? Random calls of each spelling, in turns with stock.

MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184 python -m benchmarks.spellings [--seed N] [-k TEXT] [-v]

It exits 1 if a target is missed.
"""

import argparse
import math
import random
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import embedlab
from suites.inputs import seeded

MEAN, LOSING_SHARE, WORST = 1.6, 0.05, 0.6  # the targets
SLOW, NOTICED_S = 0.9, 3e-6  # a call loses if it is this slow, and by this much
_ROWS, _WIDTH, _COUNT = (8, 200_000), (2, 1024), (4, 500_000)  # each uniform in its logarithm
_MOST_ELEMENTS = 2**23  # of a table, and of the terms
_BATCHES, _TURNS, _TURN_S = 4, 7, 1e-3

# `i` has `count` indices below `rows`. x is rows x width, and v is count x width. `xt` and `vt` are their
# contiguous transposes, and `x1` and `v1` have one dimension. `ei`, `et` and `e` index each element.
SPELLINGS = {
    "embedding": "embedding(i, x)",
    "embedding, backward": "aten.embedding_dense_backward(v, i, rows, -1, False)",
    "embedding_bag, sum": "embedding_bag(i, x, starts, mode='sum')",
    "embedding_bag, mean": "embedding_bag(i, x, starts, mode='mean')",
    "index_select, rows": "x.index_select(0, i)",
    "index_select, dim 1": "xt.index_select(1, i)",
    "index_select, 1-D": "x1.index_select(0, i)",
    "gather, rows": "x.gather(0, ei)",
    "gather, dim 0": "x.gather(0, e)",
    "gather, last dim": "xt.gather(1, et)",
    "x[i]": "x[i]",
    "x[:, i]": "xt[:, i]",
    "x[i, j]": "x[i, j]",
    "take": "x1.take(i)",
    "index_add, rows": "x.index_add(0, i, v)",
    "index_add_, rows": "x.index_add_(0, i, v)",
    "index_add_, dim 1": "xt.index_add_(1, i, vt)",
    "index_add_, 1-D": "x1.index_add_(0, i, v1)",
    "scatter_add_, rows": "x.scatter_add_(0, ei, v)",
    "scatter_add_, dim 0": "x.scatter_add_(0, e, v)",
    "scatter_add_, last dim": "xt.scatter_add_(1, et, vt)",
    "scatter_add, last dim": "xt.scatter_add(1, et, vt)",
    "scatter_add_, 1-D": "x1.scatter_add_(0, i, v1)",
    "index_put_, adding rows": "x.index_put_((i,), v, True)",
    "index_put_, adding at i, j": "x.index_put_((i, j), v1, True)",
    "put_, adding": "x1.put_(i, v1, True)",
    "scatter_reduce, amax of rows": "x.scatter_reduce(0, ei, v, 'amax')",
    "scatter_reduce, mean of rows": "x.scatter_reduce(0, ei, v, 'mean', include_self=False)",
    "scatter_reduce_, amax, 1-D": "x1.scatter_reduce_(0, i, v1, 'amax')",
    "scatter_reduce, mean, 1-D": "x1.scatter_reduce(0, i, v1, 'mean')",
    "index_reduce_, amin": "x.index_reduce_(0, i, v, 'amin')",
    "x[i] = v": "x.__setitem__(i, v)",
    "x[i, j] = v": "x.__setitem__((i, j), v1)",
    "index_copy_": "x.index_copy_(0, i, v)",
    "scatter_, last dim": "xt.scatter_(1, et, vt)",
    "put_": "x1.put_(i, v1)",
}


@dataclass(frozen=True)
class Shape:
    rows: int
    width: int
    count: int
    dtype: torch.dtype
    distinct: bool

    def __str__(self) -> str:
        indices = f"{self.count:,} {'distinct' if self.distinct else 'random'}"
        return f"{self.rows:,} x {self.width:,}, {indices}, {str(self.dtype).removeprefix('torch.')}"


class Operands:
    """One batch. Each tensor is made when a spelling first names it."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.rows = shape, shape.rows

    @cached_property
    def i(self) -> Tensor:
        rows, count = self.shape.rows, self.shape.count
        return torch.randperm(rows)[:count].clone() if self.shape.distinct else torch.randint(rows, (count,))

    def make(self, name: str) -> Any:
        rows, width, count = self.shape.rows, self.shape.width, self.shape.count
        sizes = {"x": (rows, width), "xt": (width, rows), "x1": (rows,)}
        sizes |= {"v": (count, width), "vt": (width, count), "v1": (count,)}
        if name in sizes:
            return torch.empty(sizes[name], dtype=self.shape.dtype).uniform_(-1, 1)
        makers: dict[str, Callable[[], Any]] = {
            "i": lambda: self.i,
            "j": lambda: torch.randint(width, (count,)),
            "ei": lambda: self.i[:, None].expand(count, width),
            "e": lambda: (self.i[:, None] + torch.randint(rows, (width,))) % rows,
            "et": lambda: (self.i + torch.randint(rows, (width, 1))) % rows,
            "starts": lambda: torch.arange(0, count, 1 + rows % 40),
            "rows": lambda: rows,
            "aten": lambda: torch.ops.aten,
        }
        return makers[name]() if name in makers else getattr(functional, name, None)


def shapes(spelling: str, count: int, seed: int) -> list[Shape]:
    """A Latin hypercube: each axis is cut into `count` parts, and every part is drawn once."""
    order, within = (
        seeded.uniform(5 * count, f"{spelling} {seed} {part}").reshape(count, 5) for part in "ab"
    )
    found = []
    for of_rows, of_width, of_count, of_dtype, of_kind in (order.argsort(axis=0) + within) / count:
        width = 1 if "x1" in SPELLINGS[spelling] else _between(*_WIDTH, of_width)
        rows = _between(_ROWS[0], min(_ROWS[1], _MOST_ELEMENTS / width), of_rows)
        distinct = bool(of_kind < 0.25)
        most = min(_COUNT[1], _MOST_ELEMENTS / width, rows if distinct else math.inf)
        dtype = torch.float32 if of_dtype < 0.5 else torch.bfloat16
        found.append(Shape(rows, width, _between(_COUNT[0], most, of_count), dtype, distinct))
    return found


def _between(low: float, high: float, share: float) -> int:
    return round(low * math.pow(high / low, share))


def race(spelling: str, shape: Shape) -> tuple[float, float]:
    """The median seconds of a call on stock and under enable(). Only the indices differ between batches."""
    names = compile(SPELLINGS[spelling], spelling, "eval").co_names
    values = {name: Operands(shape).make(name) for name in names if name[0] in "xv"}
    batches = [Operands(shape) for _ in range(_BATCHES)]
    calls = cycle(
        eval(f"lambda: {SPELLINGS[spelling]}", {n: batch.make(n) for n in names if n not in values} | values)
        for batch in batches
    )

    def turn(enabled: bool, repeats: int) -> float:
        with embedlab.enabled() if enabled else nullcontext():
            if repeats > 1:
                next(calls)()  # off the clock, because the other side has just had the caches
            started = perf_counter()
            for call in islice(calls, repeats):
                call()
            return (perf_counter() - started) / repeats

    repeats = [math.ceil(_TURN_S / min(turn(side, 1) for _ in range(_BATCHES))) for side in (False, True)]
    seconds: list[list[float]] = [[], []]
    for _ in range(_TURNS):
        for side in random.sample((False, True), 2):
            seconds[side].append(turn(side, repeats[side]))
    return median(seconds[False]), median(seconds[True])


def loses(stock: float, ours: float) -> bool:
    return stock / ours < SLOW and ours - stock > NOTICED_S


def summary(label: str, times: list[tuple[float, float]]) -> str:
    losses = [stock / ours for stock, ours in times if loses(stock, ours)]
    mean, worst = (
        geometric_mean(stock / ours for stock, ours in times),
        f"{min(losses):.2f}x" if losses else "",
    )
    return f"| {label} | {mean:.2f}x | {len(losses)} of {len(times)} | {worst} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=16, help="of each spelling (default: %(default)s)")
    parser.add_argument("-k", action="append", metavar="TEXT", help="only the spellings that contain TEXT")
    parser.add_argument("-v", action="count", default=0, help="list the calls that lose; twice, every call")
    asked = parser.parse_args()
    warnings.filterwarnings("ignore", "index_reduce")
    torch.manual_seed(asked.seed)
    embedlab.load("cpu")
    every: list[tuple[float, float]] = []
    print("| Spelling | Speed over stock | Losses | Worst loss |\n|---|---|---|---|")
    for spelling in (name for name in SPELLINGS if not asked.k or any(text in name for text in asked.k)):
        times = {shape: race(spelling, shape) for shape in shapes(spelling, asked.calls, asked.seed)}
        print(summary(f"`{spelling}`", list(times.values())), flush=True)
        for shape, (stock, ours) in times.items():
            if asked.v > 1 or (asked.v and loses(stock, ours)):
                print(
                    f"    {shape}: {stock * 1e6:.1f} us on stock, {ours * 1e6:.1f} ours, {stock / ours:.2f}x"
                )
        every += times.values()
    print(summary("All", every))
    losses = [stock / ours for stock, ours in every if loses(stock, ours)]
    met = len(losses) <= LOSING_SHARE * len(every) and min(losses, default=1) >= WORST
    return int(not met or geometric_mean(stock / ours for stock, ours in every) < MEAN)


if __name__ == "__main__":
    sys.exit(main())
