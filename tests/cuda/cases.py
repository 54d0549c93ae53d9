"""Calls of the public ops that between them take every route through the CUDA kernels."""

import hashlib
from dataclasses import dataclass, field

import torch

import embedlab

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


@dataclass(frozen=True)
class Case:
    op: str  # embedding, bags, ragged, gather0, gather1 or expanded
    rows: int
    dim: int
    lookups: int  # for a gather, along its axis
    dtype: torch.dtype = F32
    skewed: bool = True
    options: dict = field(default_factory=dict)

    def __str__(self):
        words = [
            self.op,
            f"{self.rows}x{self.dim}",
            str(self.lookups),
            str(self.dtype).removeprefix("torch."),
        ]
        words += ["skewed" if self.skewed else "uniform", *(f"{k}={v}" for k, v in self.options.items())]
        return "-".join(words)

    @property
    def atomic(self):
        return self.options.get("algorithm") == "index_add"


def case(op, rows, dim, lookups, dtype=F32, skewed=True, **options):
    return Case(op, rows, dim, lookups, dtype, skewed, options)


SMALL = [
    case("embedding", 50, 100, 5),
    case("embedding", 40, 8, 9000, BF16, padding_idx=3),
    case("embedding", 5000, 3, 33000, F16, scale_grad_by_freq=True),
    case("embedding", 300, 16, 700, max_norm=2.0),
    case("embedding", 300, 7, 700, F64, max_norm=2.0, norm_type=1.0, inplace=False),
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
]


class Problem:
    """A case's inputs on one device. They are drawn on the CPU, so that every device gets the same."""

    def __init__(self, case, device, index_dtype=torch.int64, seed=0):
        self.case, self.device = case, device
        self.generator = torch.Generator().manual_seed(seed)
        self.options = dict(case.options)
        self.table = self._values(case.rows, case.dim).requires_grad_()
        self.wrt = [self.table]

        bound, shape = {
            "bags": (case.rows, (case.lookups // 32, 32)),
            "gather0": (case.rows, (case.lookups, case.dim)),
            "gather1": (case.dim, (case.rows, case.lookups)),
        }.get(case.op, (case.rows, (case.lookups,)))
        draws = torch.rand(shape, dtype=F64, generator=self.generator) ** (8 if case.skewed else 1)
        self.index = (draws * bound).to(device, index_dtype)
        if case.op == "ragged":  # the last bag holds half of the entries
            cuts = (
                torch.randint(case.lookups // 2, (case.lookups // 64,), generator=self.generator)
                .sort()
                .values
            )
            self.options["offsets"] = (cuts - cuts[0]).to(device, index_dtype)
        if "per_sample_weights" in self.options:
            self.options["per_sample_weights"] = self._values(*shape).requires_grad_()
            self.wrt.append(self.options["per_sample_weights"])
        self.upstream = self._values(*self.forward().shape)

    def _values(self, *shape):
        count = torch.Size(shape).numel()
        values = torch.randn(min(count, 1_000_003), generator=self.generator)
        if self.case.atomic:  # mostly 0, else small integers: their sum is exact in any order
            values = (values / 2).trunc()
        values = values.to(self.device, self.case.dtype)
        return values.repeat(-(-count // len(values)))[:count].view(shape)

    def forward(self):
        op = self.case.op
        if op == "embedding":
            return embedlab.embedding(self.index, self.table, **self.options)
        if op in ("bags", "ragged"):
            return embedlab.embedding_bag(self.index, self.table, **self.options)
        index = self.index[:, None].expand(-1, self.case.dim) if op == "expanded" else self.index
        return embedlab.gather(self.table, int(op == "gather1"), index, **self.options)

    def backward(self, output):
        return torch.autograd.grad(output, self.wrt, self.upstream, retain_graph=True)

    def results(self):
        output = self.forward()
        return [output.detach(), *self.backward(output)]


def raw_bytes(tensors):
    parts = [part for t in tensors for part in ((t._indices(), t._values()) if t.is_sparse else (t,))]
    return [part.detach().contiguous().view(-1).view(torch.uint8) for part in parts]


def digest(tensors):
    hashed = hashlib.sha256()
    for part in raw_bytes(tensors):
        hashed.update(part.cpu().numpy())
    return hashed.hexdigest()
