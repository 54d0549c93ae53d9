"""Which edges meet which options, phases and dtypes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from suites.catalog.ops.edges.shapes import EDGES, Edge
from suites.model.cases import DTYPE_BYTES, INDEX_DTYPES, Case, Option, Workload

Options = Mapping[str, Option]

_PREFIX = "edge-"
_FORWARD, _BACKWARD, _DOUBLE = ("forward",), ("backward",), ("double_backward",)
_BOTH = _FORWARD + _BACKWARD
_USUAL, _NARROW = ("float32", "int64"), ("bfloat16", "int32")
_MODES: list[Options] = [{"mode": mode} for mode in ("sum", "mean", "max")]
_SUM, _MEAN, _MAX = _MODES
_SPARSE: list[tuple[Options, Sequence[str]]] = [({"sparse": s}, _BACKWARD) for s in ("returned", "coalesced")]
_OPTIONS: dict[str, list[tuple[Options, Sequence[str]]]] = {
    "embedding": [
        ({}, _DOUBLE),
        ({"padding_idx": 0}, _BOTH + _DOUBLE),
        ({"padding_idx": -1}, _BACKWARD),
        ({"scale_grad_by_freq": True}, _BOTH + _DOUBLE),
        ({"scale_grad_by_freq": True, "padding_idx": 1}, _BACKWARD),
        ({"max_norm": 0.6}, _BOTH),
        *(({"max_norm": 0.6, "norm_type": p}, _FORWARD) for p in (1.0, math.inf)),
        *_SPARSE,
        ({"sparse": "coalesced", "padding_idx": 1}, _BACKWARD),
    ],
    "embedding_bag": [
        *((mode, _DOUBLE) for mode in _MODES),
        *(({**mode, "padding_idx": row}, _BOTH) for mode, row in zip(_MODES, (0, 1, -1), strict=True)),
        *(({**mode, "include_last_offset": True}, _BOTH) for mode in _MODES),
        *(({**mode, "scale_grad_by_freq": True}, _BACKWARD) for mode in (_SUM, _MEAN)),
        ({**_SUM, "per_sample_weights": True}, _BOTH),
        ({**_SUM, "per_sample_weights": True, "padding_idx": 1}, _BOTH),
        ({**_SUM, "max_norm": 0.6}, _FORWARD),
        ({**_MAX, "max_norm": 0.6, "norm_type": 1.0}, _FORWARD),
        *(({**_MEAN, **sparse}, phases) for sparse, phases in _SPARSE),
    ],
    "gather": [({}, _DOUBLE), *_SPARSE],
    "index_add": [({"alpha": alpha}, _BOTH) for alpha in (2.5, -1.0, 0.0)],
}


def edge_of(case: Case) -> Edge:
    return EDGES[case.suite][case.workload.name.removeprefix(_PREFIX)]


def listed(op: str) -> Iterator[Case]:
    """Every edge in a plain call, an odd width in every dtype, and every option on three edges."""
    for options in _MODES if op == "embedding_bag" else [{}]:
        for name, edge in EDGES[op].items():
            dtypes = [_USUAL] if edge.strides == "contiguous" else [_USUAL, _NARROW]
            every = list(product(DTYPE_BYTES, INDEX_DTYPES)) if name == "width-33" else dtypes
            for (dtype, index_dtype), phase in product(every, _BOTH):
                yield from _case(op, name, phase, dtype, index_dtype, options)
    third = "ids-2d" if "ids-2d" in EDGES[op] else "dim=-1"
    for options, phases in _OPTIONS.get(op, []):
        for (name, pair), phase in product([("plain", _USUAL), ("sliced", _NARROW), (third, _USUAL)], phases):
            yield from _case(op, name, phase, *pair, options)


def fitting(case: Case) -> Iterator[Case]:
    """The edges that are called like `case`: in its phase, with its keywords, dtypes and operands' ranks."""
    plain = EDGES[case.suite]["plain"]
    for name, edge in EDGES[case.suite].items():
        if (len(edge.table), len(edge.index), edge.mixed_dtypes) != (2, len(plain.index), False):
            continue
        options = dict(case.options)
        if "padding_idx" in options:
            options["padding_idx"] = min(int(options["padding_idx"]), edge.table[0] - 1)
        yield from _case(case.suite, name, case.phase, case.dtype, case.index_dtype, options)


def _case(op: str, name: str, phase: str, dtype: str, index_dtype: str, options: Options) -> Iterator[Case]:
    edge = EDGES[op][name]
    if edge.source and phase != "forward":  # stock's autograd, which `enable()` keeps, has no such gradient
        return
    if not op.startswith("embedding"):  # all of their cases have a layout, which a plug-in's `when` may read
        options = {**options, "layout": "edge"}
    rows, dim = math.prod(edge.table[:1]), math.prod(edge.table[1:])
    load = Workload(_PREFIX + name, rows, dim, math.prod(edge.index), edge=True)
    yield Case(op, load, phase, dtype, index_dtype, options)
