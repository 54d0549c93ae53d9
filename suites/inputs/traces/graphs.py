"""Sparse matrices that SciPy must read whole. A row is a bag, and the values are weights."""

from pathlib import Path
from typing import Any

import numpy as np

from suites.inputs.traces import columns
from suites.inputs.traces.trace import Raw, TraceError, check_bags, check_size
from suites.model.traces import Source

MAX_BYTES = 2**31
_ENTRY_BYTES = 16  # a row, a column and a value


def rows_as_bags(matrix: Any, source: Source, limit: int, weighted: bool = True) -> Raw:
    columns.refuse(source, "a sparse matrix", "table", "list_separator", "trace_dtype")
    matrix = matrix.reshape(-1, matrix.shape[-1])  # a sparse vector is one bag
    cut_short = matrix.nnz > limit
    bags = int(np.partition(matrix.row, limit)[limit]) + 1 if cut_short else matrix.shape[0]
    check_bags(bags)
    kept = np.flatnonzero(matrix.row < bags)
    kept = kept[np.lexsort((matrix.col[kept], matrix.row[kept]))][:limit]
    offsets = np.append(0, np.cumsum(np.bincount(matrix.row[kept], minlength=bags)))
    weights = matrix.data[kept] if weighted else None
    return Raw(matrix.col[kept], offsets, weights=weights, rows=matrix.shape[1], cut_short=cut_short)


def read_matrix_market(path: Path, source: Source, limit: int) -> Raw:
    from scipy.io import mminfo, mmread

    columns.refuse(source, "a Matrix Market file, whose rows are the bags")
    if not np.fromfile(path, np.uint8, 3).tobytes().lstrip().startswith((b"%", b"\x1f\x8b", b"BZh")):
        raise TraceError("Matrix Market must be ASCII with no byte-order mark, plain or as .gz or .bz2")
    _, _, entries, storage, field, symmetry = mminfo(path)
    if storage != "coordinate":
        raise TraceError("a dense Matrix Market array holds no indices; save it in coordinate format")
    check_size(entries * _ENTRY_BYTES * (1 if symmetry == "general" else 2), MAX_BYTES, "the matrix")
    return rows_as_bags(mmread(path), source, limit, weighted=field != "pattern")
