"""Rows of cells, each one lookup or a list of them: from Parquet and Arrow here, or from text and JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from suites.inputs.traces import columns
from suites.inputs.traces.trace import Raw, TraceError, check_bags
from suites.model.traces import Source

Batch = dict[str, pa.Array]  # the chosen columns by role, and "line" if the file has lines


def _is_list(cells: pa.Array | pa.Field) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def lengths(lists: pa.Array) -> np.ndarray:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def keep_items(lists: pa.Array, wanted: np.ndarray | bool = True, trim: str = " \t") -> pa.Array:
    """Lists of text with only their `wanted` items, and none of the empty ones that pad a row."""
    items = pc.ascii_trim(pc.list_flatten(lists), trim)
    kept = wanted & (np.asarray(pc.binary_length(items)) > 0)
    ends = np.append(0, np.cumsum(kept))[np.append(0, np.cumsum(lengths(lists)))]
    return pa.LargeListArray.from_arrays(ends, items.filter(kept))


def _split(cells: pa.Array, separator: str) -> pa.Array:
    """Also takes a list as Python or NumPy prints it."""
    if _is_list(cells):
        raise TraceError("--list-separator does not apply: each row holds a bag already; leave it out")
    cells = pc.ascii_trim(cells.cast(pa.string()), " []{}()")
    lists = pc.ascii_split_whitespace(cells) if separator.isspace() else pc.split_pattern(cells, separator)
    return keep_items(lists, trim=" \t\n'\"" + "," * separator.isspace())


def gather(batches: Iterable[Batch], source: Source, limit: int) -> Raw:
    """The first `limit` lookups. No later batch is asked for."""
    columns.refuse(source, "a file of rows and columns", "table", "trace_dtype")
    parts, sizes, lookups, bags = defaultdict(list), [], 0, 0
    for batch in batches:
        if source.list_separator:
            batch |= {r: _split(batch[r], source.list_separator) for r in ("index", "weight") if r in batch}
        if _is_list(batch["index"]):
            columns.refuse(source, "rows that each hold a bag", "bag_column")
            sizes.append(lengths(batch["index"]))
            check_bags(bags)
            bags += len(sizes[-1])
            weights = batch.get("weight", batch["index"])
            if not _is_list(weights) or not np.array_equal(lengths(weights), sizes[-1]):
                raise TraceError("the weight column must hold lists as long as those of the index column")
        elif any(map(_is_list, batch.values())):
            raise TraceError("the bag or weight column holds lists, but the index column does not")
        for role, cells in batch.items():
            parts[role].append(pc.list_flatten(cells) if _is_list(cells) else cells)
        if (lookups := lookups + len(parts["index"][-1])) > limit:
            break
    if not lookups:
        raise TraceError("it holds no lookups")
    lines = np.concatenate(parts.pop("line")) if "line" in parts else None
    found = {role: pa.chunked_array(chunks)[:limit] for role, chunks in parts.items()}
    offsets = np.append(0, np.cumsum(np.concatenate(sizes))) if sizes else None
    return Raw(found["index"], offsets, found.get("bag"), found.get("weight"), lines, lookups > limit)


def _routes(fields: Iterable[pa.Field]) -> Iterator[columns.Route]:
    for field in fields:
        yield (name := field.name,)
        while _is_list(field):
            field = field.type.value_field
        yield from ((name, *route) for route in _routes(field.type if pa.types.is_struct(field.type) else ()))


def _follow(cells: pa.Array, route: columns.Route) -> pa.Array:
    """A field of structs. All that lies in one row's lists becomes one list."""
    if not route or not _is_list(cells):
        return _follow(pc.struct_field(cells, [route[0]]), route[1:]) if route else cells
    items, ends = _follow(pc.list_flatten(cells), route), np.append(0, lengths(cells).cumsum())
    if _is_list(items):
        items, ends = pc.list_flatten(items), np.append(0, lengths(items).cumsum())[ends]
    return pa.LargeListArray.from_arrays(ends, items)


def read_parquet(path: Path, source: Source, limit: int) -> Raw:
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        chosen = columns.choose_nested(source, _routes(file.schema_arrow))
        stored = file.iter_batches(1024, columns=list({route[0] for route in chosen.values()}))
        batches = (b.to_struct_array() for b in stored)
        return gather(({role: _follow(b, r) for role, r in chosen.items()} for b in batches), source, limit)


def read_arrow(path: Path, source: Source, limit: int) -> Raw:
    """Hugging Face writes Arrow's stream format, and Feather is its file format."""
    with pa.memory_map(str(path)) as file:
        is_file = file.read_at(6, 0) == b"ARROW1"
        reader = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
        chosen = columns.choose_nested(source, _routes(reader.schema))
        stored = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        batches = (b.slice(i, 2**14).to_struct_array() for b in stored for i in range(0, len(b), 2**14))
        return gather(({role: _follow(b, r) for role, r in chosen.items()} for b in batches), source, limit)
