"""What the arrays of a NumPy or torch file mean: indices, offsets, weights and tables."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from suites.inputs.traces import columns
from suites.inputs.traces.trace import Raw, TraceError
from suites.inputs.traces.values import whole_numbers
from suites.model.traces import Source

POSITIONAL = ("indices", "offsets", "lengths")
_ALIASES = {"ids": "indices", "input": "indices", "input_ids": "indices", "per_sample_weights": "weights"}
_ALIASES |= {f"arr_{position}": name for position, name in enumerate(POSITIONAL)}


class Stored(Protocol):
    """An array that stays on disk until a part of it is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def part(self, start: int, stop: int) -> np.ndarray:
        """Elements `start` to `stop` in row-major order, as far as they exist."""


def _size(array: Stored) -> int:
    return math.prod(array.shape)


def _counts(array: Stored, start: int, stop: int, role: str) -> np.ndarray:
    values = array.part(start, stop)
    whole_numbers(values, Raw(values), role)
    return values.astype(np.int64)


def _scalar(arrays: Mapping[str, Stored], name: str) -> int | None:
    if name not in arrays or _size(arrays[name]) != 1:
        return None
    return int(_counts(arrays[name], 0, 1, name)[0]) or None


def _check_offsets(offsets: np.ndarray, lookups: int) -> None:
    if len(drops := np.flatnonzero(np.diff(offsets) < 0)):
        raise TraceError(f"the offsets decrease after entry {drops[0]}")
    if offsets[-1] > lookups:
        raise TraceError(f"offset {offsets[-1]:,} is past the {lookups:,} indices; is the file truncated?")


def _bag_offsets(arrays: Mapping[str, Stored], limit: int) -> np.ndarray | None:
    shape, lookups = arrays["indices"].shape, _size(arrays["indices"])
    if "offsets" in arrays:
        offsets = _counts(arrays["offsets"], 0, _size(arrays["offsets"]), "offset")
        if not len(offsets) or offsets[0] != 0:
            raise TraceError("the offsets must start at 0")
    elif "lengths" in arrays:
        offsets = np.cumsum(np.append(0, _counts(arrays["lengths"], 0, _size(arrays["lengths"]), "length")))
        if offsets[-1] != lookups:
            raise TraceError(f"the lengths add up to {offsets[-1]:,}, but there are {lookups:,} indices")
    elif len(shape) == 2 and min(shape) > 1:
        return np.arange(0, min(lookups, limit) + shape[1], shape[1])
    else:
        return None
    _check_offsets(offsets, lookups)
    return offsets if offsets[-1] == lookups else np.append(offsets, lookups)


def _lookups(arrays: Mapping[str, Stored], offsets: np.ndarray | None, span: range, limit: int) -> Raw:
    weights = arrays.get("weights")
    if weights is not None and _size(weights) != _size(arrays["indices"]):
        raise TraceError(f"there are {_size(weights):,} weights for {_size(arrays['indices']):,} indices")
    start, stop = span.start, min(span.stop, span.start + limit)
    return Raw(
        arrays["indices"].part(start, stop),
        offsets,
        weights=None if weights is None else weights.part(start, stop),
        rows=_scalar(arrays, "rows"),
        dim=_scalar(arrays, "dim"),
        cut_short=stop < span.stop,
    )


def _dlrm_table(arrays: Mapping[str, Stored], source: Source, limit: int) -> Raw:
    """dlrm_datasets stores table after table; `lengths` is tables x batch."""
    tables, batch = arrays["lengths"].shape
    if source.table is None and tables != 1:
        raise TraceError(f"the file holds {tables} tables; choose one with --table 0 to {tables - 1}")
    if _size(arrays["offsets"]) != tables * batch + 1:
        raise TraceError(f"{tables} tables of {batch} bags need {tables * batch + 1:,} offsets")
    table = columns.find("--table", source.table or "0", [""] * tables)
    offsets = _counts(arrays["offsets"], table * batch, (table + 1) * batch + 1, "offset")
    _check_offsets(offsets, _size(arrays["indices"]))
    raw = _lookups(arrays, offsets - offsets[0], range(offsets[0], offsets[-1]), limit)
    raw.notes.append(f"table {table} of {tables}")
    return raw


def _recorded_table(arrays: Mapping[str, Stored], names: list[str], source: Source, limit: int) -> Raw:
    """A recording of several tables names its arrays TABLE/indices and so on."""
    sizes = [_size(arrays[f"{name}/indices"]) for name in names]
    table = sizes.index(max(sizes)) if source.table is None else columns.find("--table", source.table, names)
    prefix = f"{names[table]}/"
    own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    raw = _lookups(own, _bag_offsets(own, limit), range(sizes[table]), limit)
    raw.notes.append(f"table {table}; --table chooses among {columns.listing(names)}")
    return raw


def _by_columns(arrays: Mapping[str, Stored], source: Source, limit: int) -> Raw:
    """Columns are the arrays of a file with several, or else the one array's fields or columns."""
    names, first = list(arrays), next(iter(arrays.values()))
    fields = first.part(0, 0).dtype.names
    if len(arrays) > 1 or (len(first.shape) != 2 and not fields):
        chosen = {role: arrays[names[i]] for role, i in columns.choose(source, names).items()}
        length = _size(chosen["index"])
        if any(_size(array) != length for array in chosen.values()):
            raise TraceError("the chosen arrays differ in length")
        cells = {role: array.part(0, limit) for role, array in chosen.items()}
    elif fields:
        length, records = _size(first), first.part(0, limit)
        cells = {role: records[fields[i]] for role, i in columns.choose(source, fields).items()}
    else:
        length, width = first.shape
        positions = columns.choose(source, [""] * width)
        block = first.part(0, limit * width)
        cells = {role: block[i::width] for role, i in positions.items()}
    return Raw(cells["index"], None, cells.get("bag"), cells.get("weight"), cut_short=length > limit)


def interpret(stored: Mapping[str, Stored], source: Source, limit: int) -> Raw:
    if not stored:
        raise TraceError("the file holds no arrays")
    if tables := [name.removesuffix("/indices") for name in stored if name.endswith("/indices")]:
        columns.refuse_columns(source, "a recording")
        return _recorded_table(stored, tables, source, limit)
    arrays = {_ALIASES.get(name.lower(), name.lower()): array for name, array in stored.items()}
    if len(stored) == 1:
        arrays = {"indices": next(iter(stored.values()))}
    if arrays.keys() >= set(POSITIONAL) and len(arrays["lengths"].shape) == 2:
        columns.refuse_columns(source, "a dlrm_datasets file")
        return _dlrm_table(arrays, source, limit)
    if source.table != "0":
        columns.refuse_table(source)
    if source.columns or "indices" not in arrays or arrays["indices"].part(0, 0).dtype.names:
        return _by_columns(stored, source, limit)
    return _lookups(arrays, _bag_offsets(arrays, limit), range(_size(arrays["indices"])), limit)
