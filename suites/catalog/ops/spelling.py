"""Each call that `embedlab.enable()` serves, as stock spells it, raced with and without `enable()`.

The option `op` names the call, and `mode` says what it does at an index. `layout` shapes the operands:

rows      `lookups` row numbers of a table
expanded  the same, repeated for each column, as `gather` and `scatter` take them
columns   the same numbers, along dimension 1 of the transposed table
flat      the same numbers, in a table of one dimension
dim0      an index for each element, along dimension 0
dim1      the same along dimension 1 of the transposed table
pairs     `lookups` elements, each named by its row and its column

Timed calls in place go on from each other's results. So on both sides a maximum soon changes no value.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.ops import ours, reference
from suites.catalog.problem import Call, Expected, Inputs
from suites.catalog.registry import Suite, implementation, suite
from suites.inputs import seeded, workloads
from suites.inputs.survey import Ranges, Survey
from suites.model.cases import DTYPE_BYTES, Case, Request, Workload

Index = Tensor | tuple[Tensor, Tensor]

_gradient = torch.ops.aten.embedding_dense_backward.default
# By op and mode: the layouts, and the call on a table, its dimension, the index, and the terms or offsets.
CALLS: dict[tuple[str, str], tuple[str, Callable[..., Tensor]]] = {
    ("embedding", "copy"): ("rows", lambda x, d, i, v: functional.embedding(i, x)),
    ("embedding_dense_backward", "sum"): ("rows", lambda x, d, i, v: _gradient(v, i, x.size(0), -1, False)),
    ("embedding_bag", "sum"): ("rows", lambda x, d, i, v: functional.embedding_bag(i, x, v, mode="sum")),
    ("embedding_bag", "mean"): ("rows", lambda x, d, i, v: functional.embedding_bag(i, x, v, mode="mean")),
    ("index_select", "copy"): ("rows columns flat", lambda x, d, i, v: x.index_select(d, i)),
    ("gather", "copy"): ("expanded dim0 dim1", lambda x, d, i, v: x.gather(d, i)),
    ("index", "copy"): ("rows columns pairs", lambda x, d, i, v: x[:, i] if d else x[i]),
    ("take", "copy"): ("flat", lambda x, d, i, v: x.take(i)),
    ("index_add", "sum"): ("rows", Tensor.index_add),
    ("index_add_", "sum"): ("rows columns flat", Tensor.index_add_),
    ("scatter_add", "sum"): ("dim1", Tensor.scatter_add),
    ("scatter_add_", "sum"): ("expanded dim0 dim1 flat", Tensor.scatter_add_),
    ("index_put_", "sum"): ("rows pairs", lambda x, d, i, v: x.index_put_(_listed(i), v, True)),
    ("put_", "sum"): ("flat", lambda x, d, i, v: x.put_(i, v, True)),
    ("scatter_reduce", "amax"): ("expanded", lambda x, d, i, v: x.scatter_reduce(d, i, v, "amax")),
    ("scatter_reduce_", "amax"): ("flat", lambda x, d, i, v: x.scatter_reduce_(d, i, v, "amax")),
    ("index_reduce_", "amin"): ("rows", lambda x, d, i, v: x.index_reduce_(d, i, v, "amin")),
    ("scatter_reduce", "mean"): (
        "expanded flat",
        lambda x, d, i, v: x.scatter_reduce(d, i, v, "mean", include_self=False),
    ),
    ("index_put_", "assign"): ("rows pairs", lambda x, d, i, v: x.index_put_(_listed(i), v)),
    ("index_copy_", "assign"): ("rows", Tensor.index_copy_),
    ("scatter_", "assign"): ("dim1", Tensor.scatter_),
    ("put_", "assign"): ("flat", lambda x, d, i, v: x.put_(i, v)),
}
SPELLINGS = [
    {"op": op, "mode": mode, "layout": layout}
    for (op, mode), (layouts, _) in CALLS.items()
    for layout in layouts.split()
]
_SURVEYED = 8  # shapes of each spelling
# They reach down to calls that are all overhead. The reference counts by element, which limits the largest.
_RANGES = Ranges(
    rows=(8, 2e5),
    lookups=(4, 5e5),
    zipf=(None,),
    dtypes=("float32", "bfloat16"),
    most_elements=2**23,
    distinct_share=0.25,
)


@suite("spelling")
class Spelling(Suite):
    by_name_only = True

    def cases(self, request: Request) -> Iterator[Case]:
        load = request.workload or workloads.SMALL
        flat = replace(load, name=f"{load.name}-flat", dim=1)
        for options in SPELLINGS:
            yield Case(self.name, flat if options["layout"] == "flat" else load, "forward", options=options)

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        for options in SPELLINGS:
            ranges = replace(_RANGES, dim=(1, 1)) if options["layout"] == "flat" else _RANGES
            bags = options["op"] == "embedding_bag"
            for draw in survey.draws(" ".join(options.values()), _SURVEYED, bags, ranges):
                yield Case(self.name, draw.load, "forward", draw.dtype, options=options)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        load, (op, mode, layout) = case.workload, _spelling(case)
        values = partial(seeded.values, dtype=case.dtype, device=device)
        integers = partial(seeded.index_tensor, index_dtype=case.index_dtype, device=device)
        dim = int(layout in ("columns", "dim1"))

        def shape(length: int) -> tuple[int, ...]:
            return (length,) if layout == "flat" else (load.dim, length) if dim else (length, load.dim)

        table = values(shape(load.rows), seed="table")
        # Inputs must stay as they are, so all calls in place share one copy of the table.
        written = {"copy": cache(table.clone)} if op.endswith("_") else {}
        of_terms = (load.lookups,) if layout == "pairs" else shape(load.lookups)
        terms = source = values((table.numel(),) if mode == "assign" else of_terms, seed="source")
        for batch in seeded.lookups(load):
            index = _index(layout, load, batch.indices, integers)
            if mode == "assign":  # stock may keep any term of a repeated index, so they are all equal
                terms = reference.take(source, _places(table, dim, index)).to(device)
            assert batch.offsets is not None
            last, summed = (integers(batch.offsets), table) if op == "embedding_bag" else (terms, terms)
            skew = seeded.skew_columns(batch.indices)
            yield Inputs(case, (table, dim, index, last), written, wrt=(summed,), columns=skew)

    def reference(self, inputs: Inputs) -> list[Expected]:
        (table, dim, index, last), (op, mode, _) = inputs.args, _spelling(inputs.case)
        if op == "embedding_bag":
            indices, offsets = reference.host(index), reference.host(last)
            sizes = np.diff(offsets, append=len(indices))
            bags = np.repeat(np.arange(len(sizes)), sizes)
            weights = 1 / sizes[bags] if mode == "mean" else np.ones(len(bags))
            return [reference.row_sums(inputs, table, indices, bags, len(sizes), weights)]
        places = _places(table, dim, index)
        if mode == "copy":
            return [Expected(reference.take(table.view(-1), places))]
        old = reference.host(table).ravel() * (op != "embedding_dense_backward")
        return [
            replace(
                _written(mode, old, places.ravel(), reference.host(last).ravel()), shape=tuple(table.shape)
            )
        ]

    def footprint(self, case: Case) -> int:
        return 5 * _elements(case) * DTYPE_BYTES[case.dtype] + self.host_footprint(case)

    def host_footprint(self, case: Case) -> int:
        return 48 * _elements(case)


def _spelling(case: Case) -> tuple[str, str, str]:
    return str(case.options["op"]), str(case.options["mode"]), str(case.options["layout"])


def _elements(case: Case) -> int:
    return (case.workload.rows + case.workload.lookups) * case.workload.dim


def _listed(index: Index) -> tuple[Tensor, ...]:
    return index if isinstance(index, tuple) else (index,)


def _index(layout: str, load: Workload, rows: np.ndarray, integers: Callable[..., Tensor]) -> Index:
    if layout == "expanded":
        return integers(rows)[:, None].expand(-1, load.dim)
    if layout == "pairs":
        return integers(rows), integers(seeded.below(load.dim, len(rows), "columns"))
    if layout in ("dim0", "dim1"):  # each column has the rows' repeats, at other places
        elements = (rows[:, None] + seeded.below(load.rows, load.dim, "shifts")) % load.rows
        return integers(elements if layout == "dim0" else elements.T.copy())
    return integers(rows)


def _places(table: Tensor, dim: int, index: Index) -> np.ndarray:
    """Where each pick or term lies in the flattened table."""
    numbers = np.arange(table.numel()).reshape(table.shape)
    if isinstance(index, tuple):
        return numbers[tuple(map(reference.host, index))]
    return (np.take if index.dim() == 1 else np.take_along_axis)(numbers, reference.host(index), dim)


def _written(mode: str, old: np.ndarray, places: np.ndarray, terms: np.ndarray) -> Expected:
    """A flat table after `terms` have gone to `places`. It changes `old`."""
    if mode == "assign":
        old[places] = terms
        return Expected(torch.from_numpy(old))
    if mode in ("amax", "amin"):
        (np.maximum if mode == "amax" else np.minimum).at(old, places, terms)
        return Expected(torch.from_numpy(old))
    sums, sizes, counts = (np.bincount(places, each, len(old)) for each in (terms, abs(terms), terms != 0))
    if mode == "mean":
        old[places], counts = 0, np.bincount(places, minlength=len(old))
        sums, sizes = sums / counts.clip(min=1), sizes / counts.clip(min=1)
    value, magnitude, count = map(torch.from_numpy, (old + sums, abs(old) + sizes, counts + 2 * (counts > 0)))
    return Expected(value, magnitude, count)


@implementation("torch", "spelling", setup=True)
def bind(inputs: Inputs) -> Call:
    (table, *rest), (op, mode, _) = inputs.args, _spelling(inputs.case)
    _, call = CALLS[op, mode]
    if "copy" not in inputs.kwargs:
        return Call(partial(call, table, *rest))
    written = inputs.kwargs["copy"]()
    return Call(partial(call, written, *rest), rewind=partial(written.copy_, table))


ours.enter_enabled("spelling", bind, strict=True, sum_order="fixed")
