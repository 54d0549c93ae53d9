"""Calls that between them take every route through the CUDA kernels. problem.py makes and runs them.

tests/cuda/test_reach.py fails if the small ones miss a method of `Backend`.
"""

from dataclasses import dataclass, replace
from typing import Any

F16, BF16, F32, F64 = "float16", "bfloat16", "float32", "float64"


@dataclass(frozen=True)
class Case:
    op: str  # a digit at its end is the axis that the index names
    rows: int
    dim: int
    lookups: int  # along that axis
    dtype: str
    skewed: bool
    options: dict[str, Any]
    enabled: bool = False  # it is stock's call, under embedlab.enable()

    def __str__(self) -> str:
        words = [*(["enable"] if self.enabled else []), self.op, f"{self.rows}x{self.dim}", str(self.lookups)]
        words += [self.dtype, "skewed" if self.skewed else "uniform"]
        return "-".join([*words, *(f"{name}={value}" for name, value in self.options.items())])

    @property
    def atomic(self) -> bool:
        return self.options.get("algorithm") == "index_add"

    @property
    def synchronises(self) -> bool:
        """Whether the host waits for the GPU, so that a graph cannot capture it."""
        return self.op in ("step", "accumulate") or "coalesce" in self.options


def case(
    op: str, rows: int, dim: int, lookups: int, dtype: str = F32, skewed: bool = True, **options: Any
) -> Case:
    return Case(op, rows, dim, lookups, dtype, skewed, options)


def stock(*arguments: Any, **options: Any) -> Case:
    return replace(case(*arguments, **options), enabled=True)


SMALL = [
    case("embedding", 50, 100, 5),
    case("embedding", 40, 8, 9000, BF16, padding_idx=3),
    case("embedding", 5000, 3, 33000, F16, scale_grad_by_freq=True),
    case("embedding", 300, 16, 700, max_norm=1.0),
    case("embedding", 300, 7, 700, F64, max_norm=1.5, norm_type=1.0, inplace=False),
    case("embedding", 300, 12, 700, BF16, sparse=True, scale_grad_by_freq=True),
    case("embedding", 300, 12, 700, sparse=True, coalesce=True),
    case("bags", 300, 16, 640, mode="sum", per_sample_weights=True),
    case("bags", 300, 24, 640, F16, mode="max"),
    case("ragged", 300, 8, 9000, mode="mean", padding_idx=0),
    case("ragged", 300, 2, 9000, F64, mode="max", padding_idx=1),
    case("gather0", 200, 9, 300),
    case("gather1", 20, 1500, 500, BF16),
    case("gather1", 20, 3000, 1),
    case("gather1", 2, 9000, 5000),
    case("gather0", 200, 9, 300, sparse_grad=True, coalesce=True),
    case("expanded", 200, 16, 300, BF16, sparse_grad=True, coalesce=True),
    *(
        case("embedding", 300, d, 700, t, algorithm="index_add")
        for t in (F16, BF16, F32, F64)
        for d in (3, 6, 12, 16)
    ),
    case("gather0", 200, 9, 300, algorithm="index_add"),
    case("embedding", 4000, 2600, 256),  # more output than the slices of an H100 zero
    case("index_add0", 300, 16, 700, BF16, alpha=0.5),
    case("index_add0", 40, 8, 5000, in_place=True),
    case("index_add1", 20, 300, 500, F16),
    case("scatter_add0", 200, 9, 300, F64, in_place=True),
    case("scatter_add1", 20, 1500, 500),
    case("aggregate", 300, 16, 5000, reduce="sum", heads=1),
    case("aggregate", 300, 24, 700, BF16, reduce="mean", heads=3),
    case("aggregate", 300, 6, 700, F16, reduce="amax", heads=2),
    case("aggregate", 300, 8, 700, F64, reduce="amin", heads=1),
    case("accumulate", 2000, 16, 700),
    case("collection", 300, 16, 768, mode="sum", per_sample_weights=True),
    case("collection", 300, 8, 768, BF16, mode="mean", sparse=True, coalesce=True),
    case("step", 300, 16, 700, optimizer="SGD", coalesce=True),
    case("step", 300, 12, 700, BF16, optimizer="Adagrad"),
    case("step", 300, 7, 700, F16, optimizer="SparseAdam", coalesce=True),
    *(
        case("update", 300, d, 100, t, states=n)
        for t, d in ((F16, 6), (BF16, 16), (F32, 3))
        for n in range(3)
    ),
    case("update", 300, 4, 100, F64, states=2),
    case("step", 3000, 12, 700, optimizer="AdamW", coalesce=True),
    case("step", 300, 40, 700, BF16, optimizer="RowWiseAdagrad"),
    case("update", 300, 16, 100, BF16, states=2, every_row=True, decay=0.25),
    case("update", 300, 3, 100, states=1, every_row=True, momentum=0.5, penalty=0.25),
    case("update", 300, 72, 100, states=1, row_wise=True),
    stock("embedding", 300, 16, 700, padding_idx=3, max_norm=1.0),
    stock("bags", 300, 16, 640, mode="sum", per_sample_weights=True),
    stock("ragged", 300, 8, 700, BF16, mode="mean", padding_idx=0),
    stock("ragged", 300, 8, 700, F16, mode="max"),
    stock("gather1", 20, 1500, 500),
    stock("index_select", 300, 12, 700, BF16),
    stock("subscript0", 300, 12, 700),
    stock("subscript1", 20, 300, 500, BF16),
    stock("subscript1", 3, 9000, 5000),  # whose backward sorts one index for all rows
    stock("index_add0", 300, 16, 700, BF16, in_place=True),
    stock("scatter_add0", 200, 9, 300),
    stock("scatter_reduce0", 200, 9, 300, reduce="amax", include_self=False),
    stock("index_reduce0", 300, 16, 700, BF16, reduce="mean"),
    stock("scatter1", 20, 300, 500, F16),
    stock("index_copy0", 300, 12, 700),
    stock("pairs", 300, 12, 700),
    stock("take", 300, 12, 700),
]

LARGE = [
    case("embedding", 1000, 100, 4096, skewed=False),
    case("embedding", 1000, 100, 32),
    case("embedding", 2, 768, 16384, skewed=False),
    case("embedding", 50257, 768, 16384),
    case("embedding", 50257, 768, 16384, BF16),
    case("embedding", 50257, 768, 16384, algorithm="index_add"),
    case("embedding", 50257, 256, 65536, skewed=False),
    case("embedding", 100000, 16, 262144),
    case("embedding", 2, 160, 600000),  # three levels of merges, whose tickets span several warps
    case("bags", 2000000, 128, 2097152, mode="sum"),
    case("ragged", 2000000, 128, 2097152, BF16, mode="mean"),
    case("bags", 1000000, 64, 131072, mode="max"),
    case("gather0", 4096, 1024, 4096),
    case("gather1", 4096, 1024, 1024),
    case("gather1", 4096, 1024, 1024, skewed=False),
    case("expanded", 4096, 1024, 4096),
    stock("subscript1", 512, 50257, 50257, BF16),
    case("index_add0", 8192, 4096, 65536, BF16, skewed=False),  # the experts' combine
    case("aggregate", 170000, 128, 1200000, reduce="sum", heads=1),
    case("aggregate", 170000, 128, 1200000, reduce="amax", heads=4),
    case("update", 1000000, 64, 131072, BF16, states=1),
    case("update", 1000000, 64, 131072, states=2, every_row=True, decay=0.25),
]
