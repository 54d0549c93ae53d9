"""What the arrays of a NumPy or torch file mean: indices, offsets, weights and tables."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from suites.inputs.traces import columns
from suites.inputs.traces.trace import MAX_LOOKUPS, Raw, TraceError, check_bags
from suites.inputs.traces.values import check_whole
from suites.model.traces import ALL_TABLES, Source

Arrays = Mapping[str, Any]  # each has an ndarray's shape, size, dtype and flat, and may still be on disk

POSITIONAL = ("indices", "offsets", "lengths")
_ALIASES = {"ids": "indices", "input": "indices", "input_ids": "indices", "per_sample_weights": "weights"}
_ALIASES |= {f"arr_{position}": name for position, name in enumerate(POSITIONAL)}
_CSR = {"indptr": "offsets", "data": "weights", "shape": "rows"}  # the last of a shape counts the rows
_BLOCK = 2**16


def _counts(array: Any, start: int, stop: int, role: str) -> np.ndarray:
    values = array.flat[start:stop]
    check_whole(values, lambda position: f"entry {start + position}", role)
    return values.astype(np.int64)


def _check_offsets(offsets: np.ndarray, lookups: int) -> None:
    if len(drops := np.flatnonzero(offsets[1:] < offsets[:-1])):
        raise TraceError(f"the offsets decrease after entry {drops[0]}")
    if offsets[-1] > lookups:
        raise TraceError(f"offset {offsets[-1]:,} is past the {lookups:,} indices; is the file truncated?")


def _bag_offsets(arrays: Arrays, limit: int) -> np.ndarray | None:
    """Read only as far as the first `limit` lookups reach."""
    shape, lookups = arrays["indices"].shape, arrays["indices"].size
    name = next((name for name in ("offsets", "lengths") if name in arrays), None)
    if name is None:
        is_table = len(shape) == 2 and min(shape) > 1
        return np.arange(0, min(lookups, limit) + shape[1], shape[1]) if is_table else None
    if name == "offsets" and arrays[name].flat[:1].tolist() != [0]:
        raise TraceError("the offsets must start at 0")
    parts = [np.zeros(1, np.int64)]
    for start in range(name == "offsets", arrays[name].size, _BLOCK):
        check_bags(start)
        part = _counts(arrays[name], start, start + _BLOCK, name[:-1])
        parts.append(part if name == "offsets" else parts[-1][-1] + np.cumsum(part))
        if lookups > limit and limit <= parts[-1][-1] <= lookups and start + _BLOCK < arrays[name].size:
            break
    else:
        if name == "lengths" and parts[-1][-1] != lookups:
            raise TraceError(f"the lengths add up to {parts[-1][-1]:,}, but there are {lookups:,} indices")
    _check_offsets(offsets := np.concatenate([*parts, [max(lookups, parts[-1][-1])]]), lookups)
    return offsets[:-1] if offsets[-2] == lookups else offsets


def _lookups(arrays: Arrays, offsets: np.ndarray | None, span: range, limit: int) -> Raw:
    ids, weights, part = arrays["indices"], arrays.get("weights"), slice(span.start, span[:limit].stop)
    if weights is not None and weights.size != ids.size:
        raise TraceError(f"there are {weights.size:,} weights for {ids.size:,} indices")
    raw = Raw(ids.flat[part], offsets, cut_short=len(span) > limit)
    raw.weights = None if weights is None else weights.flat[part]
    for name in ("rows", "dim"):
        if name in arrays and 0 < arrays[name].size <= 1 + ("indptr" in arrays):
            setattr(raw, name, int(_counts(arrays[name], 0, 2, name)[-1]) or None)
    return raw


def _one_table(arrays: Arrays, limit: int) -> Raw:
    if "indptr" in arrays:
        arrays = {**arrays, **{new: arrays[old] for old, new in _CSR.items() if old in arrays}}
    return _lookups(arrays, _bag_offsets(arrays, limit), range(arrays["indices"].size), limit)


def _dlrm_table(arrays: Arrays, source: Source, limit: int) -> Raw:
    """dlrm_datasets stores table after table; `lengths` is tables x batch."""
    columns.refuse(source, "a dlrm_datasets file")
    tables, batch = arrays["lengths"].shape
    if source.table is None and tables != 1:
        raise TraceError(f"the file holds {tables} tables; choose one with --table 0 to {tables - 1}")
    if arrays["offsets"].size != tables * batch + 1:
        raise TraceError(f"{tables} tables of {batch} bags need {tables * batch + 1:,} offsets")
    check_bags(batch)

    def read(table: int, limit: int) -> Raw:
        offsets = _counts(arrays["offsets"], table * batch, (table + 1) * batch + 1, "offset")
        _check_offsets(offsets, arrays["indices"].size)
        return _lookups(arrays, offsets - offsets[0], range(offsets[0], offsets[-1]), limit)

    if source.table == ALL_TABLES:
        return _all_tables(read, tables, limit)
    raw = read(table := columns.find("--table", source.table or "0", [""] * tables), limit)
    raw.notes.append(f"table {table} of {tables}")
    return raw


def _prefixed_table(arrays: Arrays, prefixes: list[str], source: Source, limit: int) -> Raw:
    """A recording names its arrays TABLE/indices and so on; a graph data set, adj_indices."""
    columns.refuse(source, "a recording")
    names, sizes = [p[:-1] for p in prefixes], [arrays[f"{p}indices"].size for p in prefixes]

    def read(table: int, limit: int) -> Raw:
        prefix = prefixes[table]
        return _one_table(
            {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}, limit
        )

    if source.table == ALL_TABLES and ALL_TABLES not in names:
        return _all_tables(read, len(names), limit)
    table = sizes.index(max(sizes)) if source.table is None else columns.find("--table", source.table, names)
    raw = read(table, limit)
    raw.notes.append(f"table {table}; --table chooses among {columns.listing(names)}")
    return raw


def _all_tables(read: Callable[[int, int], Raw], tables: int, limit: int) -> Raw:
    """They share the limit on a whole trace."""
    if not tables:
        raise TraceError("it holds no lookups")
    first, *more = (read(table, min(limit, MAX_LOOKUPS // tables or 1)) for table in range(tables))
    first.more = more
    return first


def _by_columns(arrays: Arrays, source: Source, limit: int) -> Raw:
    """Columns are the arrays of a file with several, or else the one array's fields or columns."""
    names, first = list(arrays), next(iter(arrays.values()))
    if len(arrays) > 1 or (len(first.shape) != 2 and not first.dtype.names):
        chosen = {role: arrays[names[i]] for role, i in columns.choose(source.columns, names).items()}
        length = chosen["index"].size
        if any(array.size != length for array in chosen.values()):
            raise TraceError("the chosen arrays differ in length")
        cells = {role: array.flat[:limit] for role, array in chosen.items()}
    elif fields := first.dtype.names:
        length, records = first.size, first.flat[:limit]
        cells = {role: records[fields[i]] for role, i in columns.choose(source.columns, fields).items()}
    else:
        length, width = first.shape
        positions = columns.choose(source.columns, [""] * width)
        cells = {role: first.flat[i : limit * width : width] for role, i in positions.items()}
    return Raw(cells["index"], None, cells.get("bag"), cells.get("weight"), cut_short=length > limit)


def interpret(stored: Arrays, source: Source, limit: int) -> Raw:
    columns.refuse(source, "arrays", "list_separator", "trace_dtype")
    if not stored:
        raise TraceError("the file holds no arrays")
    ends = ("/indices",) if source.columns else ("/indices", "_indptr", ".indptr")
    prefixes = [name[: 1 - len(end)] for name in stored for end in ends if name.endswith(end)]
    if prefixes := [prefix for prefix in prefixes if f"{prefix}indices" in stored]:
        return _prefixed_table(stored, prefixes, source, limit)
    arrays = {_ALIASES.get(name.lower(), name.lower()): array for name, array in stored.items()}
    if len(stored) == 1:
        arrays = {"indices": next(iter(stored.values()))}
    if arrays.keys() >= set(POSITIONAL) and len(arrays["lengths"].shape) == 2:
        return _dlrm_table(arrays, source, limit)
    if source.table not in ("0", ALL_TABLES):
        columns.refuse(source, "a file of one table", "table")
    if source.columns or "indices" not in arrays or arrays["indices"].dtype.names:
        return _by_columns(stored, source, limit)
    return _one_table(arrays, limit)
