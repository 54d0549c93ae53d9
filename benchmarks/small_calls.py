"""What our functions cost on 12 rows, where the way to the kernel is all that counts.

python -m benchmarks.small_calls prints each one's speed over stock's, and exits 1 if one is under the target.
"""

import statistics
import sys
import timeit

import torch
from torch.nn import functional

import embedlab

TARGET = 0.7
ROWS, TURNS, CALLS_A_TURN = 12, 101, 300
CALLS = {
    "embedding": "embedding(ids, table)",
    "embedding_bag": "embedding_bag(ids, table, offsets, mode='sum')",
    "gather, rows": "gather(table, 0, rows)",
    "gather, elements": "gather(table, 0, elements)",
    "index_select": "index_select(table, 0, ids)",
    "index_add": "index_add(table, 0, ids, terms)",
    "scatter_add, rows": "scatter_add(table, 0, rows, terms)",
    "scatter_add, elements": "scatter_add(table, 0, elements, terms)",
}


def tensors(height: int, width: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(height, (ROWS,))
    return {
        "table": torch.randn(height, width),
        "terms": torch.randn(ROWS, width),
        "ids": ids,
        "offsets": torch.arange(0, ROWS, 4),
        "rows": ids[:, None].expand(ROWS, width),
        "elements": torch.randint(height, (ROWS, width)),
    }


def speedup(call: str, given: dict[str, torch.Tensor]) -> float:
    """The median over turns, in each of which both sides run, so that a busy moment slows both."""
    name = call.partition("(")[0]
    stock = getattr(functional if name.startswith("embedding") else torch, name)
    timers = [timeit.Timer(call, globals={name: side, **given}) for side in (stock, getattr(embedlab, name))]
    turns = [[timer.timeit(CALLS_A_TURN) for timer in timers] for _ in range(TURNS)]
    return statistics.median(theirs / ours for theirs, ours in turns)


def main() -> int:
    torch.manual_seed(0)
    embedlab.load("cpu")
    shapes = [(12, 8), (100, 16), (1000, 64)]
    print(f"{'Table':24}" + "".join(f"{f'{height} x {width}':>12}" for height, width in shapes))
    lowest = float("inf")
    for label, call in CALLS.items():
        speedups = [speedup(call, tensors(*shape)) for shape in shapes]
        print(f"{label:24}" + "".join(f"{each:11.2f}x" for each in speedups), flush=True)
        lowest = min(lowest, *speedups)
    print(f"The lowest is {lowest:.2f}x stock, and the target is {TARGET}x.")
    return int(lowest < TARGET)


if __name__ == "__main__":
    sys.exit(main())
