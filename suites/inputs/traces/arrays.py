"""What the arrays of a NumPy or torch file mean: indices, offsets, weights and tables."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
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


def _bag_offsets(arrays: Arrays, shape: tuple[int, ...], limit: int) -> np.ndarray | None:
    """Those of indices of this shape, read only as far as the first `limit` lookups reach."""
    lookups, name = math.prod(shape), next((name for name in ("offsets", "lengths") if name in arrays), None)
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


def _one_table(stored: Arrays, prefix: str, limit: int) -> Raw:
    """A recording names its arrays TABLE/indices and so on; a graph data set, adj_indices."""
    arrays = {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}
    if "indptr" in arrays:
        arrays |= {new: arrays[old] for old, new in _CSR.items() if old in arrays}
    ids = arrays["indices"]
    return _lookups(arrays, _bag_offsets(arrays, ids.shape, limit), range(ids.size), limit)


def _dlrm_table(arrays: Arrays, table: int, limit: int) -> Raw:
    """dlrm_datasets stores table after table; `lengths` is tables x batch."""
    tables, batch = arrays["lengths"].shape
    if arrays["offsets"].size != tables * batch + 1:
        raise TraceError(f"{tables} tables of {batch} bags need {tables * batch + 1:,} offsets")
    check_bags(batch)
    offsets = _counts(arrays["offsets"], table * batch, (table + 1) * batch + 1, "offset")
    _check_offsets(offsets, arrays["indices"].size)
    return _lookups(arrays, offsets - offsets[0], range(offsets[0], offsets[-1]), limit)


def _choose_table(readers: Sequence[Callable[[int], Raw]], names: list[str], wanted: str, limit: int) -> Raw:
    if wanted == ALL_TABLES and wanted not in names and names:  # they share the limit on a whole trace
        first, *more = (read(min(limit, MAX_LOOKUPS // len(names) or 1)) for read in readers)
        return replace(first, more=more)
    raw = readers[table := columns.find("--table", wanted, names)](limit)
    raw.notes.append(f"table {table}; --table chooses among {columns.listing(names)}")
    return raw


def _column(arrays: Arrays, option: str, wanted: str, limit: int) -> tuple[np.ndarray, tuple[int, ...]]:
    """The first cells and the shape of an array, or of ARRAY.PLACE: a field, a column, or a row of 2 x E."""
    is_whole = "." not in wanted or columns.fold(wanted) in map(columns.fold, arrays)
    name, _, place = (wanted, "", "") if is_whole else wanted.rpartition(".")
    (only, first), *more = arrays.items()
    if not more and (first.dtype.names or (len(first.shape) == 2 and name.casefold() != only.casefold())):
        name, place = only, wanted.removeprefix(f"{only}.")  # a lone array needs no name
    array = list(arrays.values())[columns.find(option, name, list(arrays))]
    if fields := array.dtype.names:
        return array.flat[:limit][fields[columns.find(option, place, fields)]], (array.size,)
    if not place:
        return array.flat[:limit], array.shape
    length, width = array.shape[0] if array.shape else 1, math.prod(array.shape[1:])
    if length == 2 and columns.is_edges(array.shape):
        start = width * columns.find(option, place, ["", ""])
        return array.flat[start : start + min(limit, width)], (width,)
    return array.flat[columns.find(option, place, [""] * width) : limit * width : width], (length,)


def _by_columns(arrays: Arrays, source: Source, limit: int) -> Raw:
    """Columns are the arrays of a file with several, or else the one array's fields or columns."""
    wanted, (first, *more) = source.columns, arrays.values()
    if "index" not in wanted:
        columns.choose({}, list(arrays) if more else first.dtype.names or [""] * math.prod(first.shape[1:]))
    name = wanted.get("index", "0")
    wanted["index"] = next(iter(arrays)) if name == "0:" else name.removesuffix(":")
    found = {role: _column(arrays, f"--{role}-column", column, limit) for role, column in wanted.items()}
    cells, shape = {role: cells for role, (cells, _) in found.items()}, found["index"][1]
    columns.check_edges(source, shape, name)
    if any(math.prod(other) != math.prod(shape) for _, other in found.values()):
        raise TraceError("the chosen arrays differ in length")
    offsets, cut_short = None if "bag" in cells else _bag_offsets({}, shape, limit), math.prod(shape) > limit
    return Raw(cells["index"], offsets, cells.get("bag"), cells.get("weight"), cut_short=cut_short)


def interpret(stored: Arrays, source: Source, limit: int) -> Raw:
    columns.refuse(source, "arrays", "list_separator", "trace_dtype")
    if not stored:
        raise TraceError("the file holds no arrays")
    ends = ("/indices",) if source.columns else ("/indices", "_indptr", ".indptr")
    prefixes = [name[: 1 - len(end)] for name in stored for end in ends if name.endswith(end)]
    if prefixes := [prefix for prefix in prefixes if f"{prefix}indices" in stored]:
        columns.refuse(source, "a recording")
        sizes = [stored[f"{prefix}indices"].size for prefix in prefixes]
        readers, busiest = [partial(_one_table, stored, p) for p in prefixes], sizes.index(max(sizes))
        return _choose_table(readers, [p[:-1] for p in prefixes], source.table or str(busiest), limit)
    names = {_ALIASES.get(k.lower(), k.lower()) if len(stored) > 1 else "indices": k for k in stored}
    arrays = {role: stored[name] for role, name in names.items()}
    if arrays.keys() >= set(POSITIONAL) and len(arrays["lengths"].shape) == 2:
        columns.refuse(source, "a dlrm_datasets file")
        if (tables := arrays["lengths"].shape[0]) != 1 and source.table is None:
            raise TraceError(f"the file holds {tables} tables; choose one with --table 0 to {tables - 1}")
        readers = [partial(_dlrm_table, arrays, table) for table in range(tables)]
        return _choose_table(readers, [""] * tables, source.table or "0", limit)
    if source.table not in ("0", ALL_TABLES):
        columns.refuse(source, "a file of one table", "table")
    if source.columns or "indices" not in arrays or arrays["indices"].dtype.names:
        return _by_columns(stored, source, limit)
    if not arrays.keys() & {"offsets", "lengths", "indptr", "weights"}:
        columns.check_edges(source, arrays["indices"].shape, names["indices"] * (len(stored) > 1))
    return _one_table(arrays, "", limit)
