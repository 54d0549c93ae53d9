"""A whole step on one table with a sparse gradient, against stock's dense step with `fused=True`.

python -m benchmarks.optimizers prints each case's speed-up, and exits 1 if one is under its target.
"""

import itertools
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from typing import NamedTuple

import torch

import embedlab
from suites.devices import allocator

THREADS, TURNS, STEPS_A_TURN = 2, 7, 5


class Case(NamedTuple):
    optimizer: str
    rows: int
    dim: int
    lookups: int
    one_in: int  # one row in so many has been used, at random places
    dtype: torch.dtype = torch.float32
    target: float = 0.0


CASES = [
    Case("AdamW", 300_000, 32, 2_048, 1, target=1.2),
    Case("AdamW", 300_000, 32, 2_048, 2),
    Case("AdamW", 300_000, 32, 2_048, 15, target=2.5),
    Case("Adam", 300_000, 32, 2_048, 15),
    *(Case("AdamW", 300_000, 32, 2_048, one_in, torch.bfloat16) for one_in in (1, 15)),
    *(Case("AdamW", 50_000, 768, 4_096, one_in) for one_in in (1, 15)),
    *(Case("AdamW", 1_000_000, 10, 4_096, one_in) for one_in in (1, 15)),
    Case("AdamW", 2_000_000, 1, 4_096, 15),
    Case("AdamW", 6_000, 50, 1_024, 1),
    Case("AdamW", 500, 8, 256, 1),
]


def stepper(case: Case, ours: bool) -> Callable[[], None]:
    torch.manual_seed(0)
    table = torch.nn.Embedding(case.rows, case.dim, dtype=case.dtype)
    optimizer = getattr(torch.optim, case.optimizer)(table.parameters(), fused=True)
    if ours:
        embedlab.convert(table, sparse=True)
        embedlab.optim.convert(optimizer)
    used = torch.randperm(case.rows)[: case.rows // case.one_in]
    table(used).sum().backward()
    optimizer.step()
    batches = itertools.cycle(used[torch.randint(len(used), (16, case.lookups))])
    upstream = torch.randn(case.lookups, case.dim, dtype=case.dtype)

    def step() -> None:
        optimizer.zero_grad()
        table(next(batches)).backward(upstream)
        optimizer.step()

    return step


def race(case: Case) -> tuple[float, float]:
    """Stock's seconds and ours, as medians over turns in each of which both run."""
    steps = stepper(case, ours=False), stepper(case, ours=True)
    turns = [
        [statistics.median(timeit.repeat(step, number=1, repeat=STEPS_A_TURN)) for step in steps]
        for _ in range(1 + TURNS)
    ]
    stock, ours = zip(*turns[1:], strict=True)
    return statistics.median(stock), statistics.median(ours)


def main() -> int:
    if allocator.can_retain() and not allocator.is_retained():
        command = [sys.executable, "-m", "benchmarks.optimizers"]
        return subprocess.run(command, env=allocator.environment("retained")).returncode
    torch.set_num_threads(min(THREADS, os.cpu_count() or 1))
    embedlab.load("cpu")
    allocator.prefault(2**31)
    print("| Optimizer | Table | Lookups | Rows used | Stock, ms | Ours, ms | Speed-up | Target |")
    print("|---" * 8 + "|")
    missed = False
    for case in CASES:
        stock, ours = race(case)
        missed |= stock / ours < case.target
        table = f"{case.rows:,} x {case.dim}, {str(case.dtype).removeprefix('torch.')}"
        used = f"1 in {case.one_in}" if case.one_in > 1 else "all"
        figures = f"{stock * 1e3:.2f} | {ours * 1e3:.2f} | {stock / ours:.2f}x"
        target = f"{case.target}x" if case.target else ""
        print(
            f"| {case.optimizer} | {table} | {case.lookups:,} | {used} | {figures} | {target} |", flush=True
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
