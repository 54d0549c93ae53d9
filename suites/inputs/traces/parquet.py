"""Parquet: one lookup per row, or one bag per row in a list column."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from suites.inputs.traces import columns
from suites.inputs.traces.trace import Raw, TraceError
from suites.model.traces import Source


def _is_list(column: pa.Array | pa.ChunkedArray) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _lengths(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.list_value_length(column).fill_null(0))


def _cells(column: pa.ChunkedArray, limit: int) -> np.ndarray:
    column = (pc.list_flatten(column) if _is_list(column) else column)[:limit]
    if pa.types.is_nested(column.type):
        raise TraceError(f"a column holds {column.type}; it needs single values, or lists of them")
    # NumPy would turn integers with nulls into floats, which merges large ids.
    return np.array(column.to_pylist(), object) if column.null_count else np.asarray(column)


def read(path: Path, source: Source, limit: int) -> Raw:
    columns.refuse_table(source)
    with pq.ParquetFile(path) as file:
        names = file.schema_arrow.names
        chosen = {role: names[position] for role, position in columns.choose(source, names).items()}
        batches, lookups = [], 0
        for batch in file.iter_batches(8192, columns=list(dict.fromkeys(chosen.values()))):
            batches.append(batch)
            ids = batch[chosen["index"]]
            lookups += int(_lengths(ids).sum()) if _is_list(ids) else len(ids)
            if lookups > limit:
                break
    if not batches:
        raise TraceError("the file holds no rows")
    table = pa.Table.from_batches(batches)
    found = {role: table[name] for role, name in chosen.items()}

    offsets = None
    if _is_list(found["index"]):
        if "bag" in found:
            raise TraceError("--bag-column does not apply: each list in the index column is a bag")
        lengths = _lengths(found["index"])
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        if "weight" in found and not (
            _is_list(found["weight"]) and np.array_equal(_lengths(found["weight"]), lengths)
        ):
            raise TraceError("the weight column must hold lists as long as those of the index column")
    elif any(map(_is_list, found.values())):
        raise TraceError("the bag or weight column holds lists, but the index column does not")
    cells = {role: _cells(column, limit) for role, column in found.items()}
    return Raw(cells["index"], offsets, cells.get("bag"), cells.get("weight"), cut_short=lookups > limit)
