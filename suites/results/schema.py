"""The result columns, which docs/results.md explains. Columns are only ever added."""

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from datetime import datetime
from types import UnionType
from typing import Any, get_args, get_type_hints

import pyarrow as pa

from suites.model.measurement import Commit, Machine, Measurement, Role, Run, Software

SCHEMA_VERSION = 2
REQUIRED = ("schema_version", "run_id", "suite", "case", "impl", "status")

_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TYPES |= {datetime: pa.timestamp("us", tz="UTC"), list[float]: pa.list_(pa.float64())}
# Those of a case, its options and its suite. The others are the fields of model/measurement.py.
_OF_A_CASE = {
    str: "suite case workload workload_source phase dtype index_dtype mode layout sparse op copy_kind "
    "optimizer site recorded_impl",
    int: "rows dim lookups tables calls bags distinct_rows padding_idx index_bytes recorded_calls",
    float: "hottest_share zipf max_norm hot_share share_touched ddp_drift norm_type alpha",
    bool: "ragged scale_grad_by_freq per_sample_weights include_last_offset survives_backward",
}


def _columns(*parts: type) -> Iterable[tuple[str, pa.DataType]]:
    for name, hint in (item for part in parts for item in get_type_hints(part).items()):
        kind = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        if is_dataclass(kind):
            yield from _columns(kind)  # type: ignore[arg-type]
        elif name != "suite_columns":
            yield name, _TYPES[kind]


SCHEMA = pa.schema(
    [
        *(("schema_version", pa.int64()), ("command", pa.string())),
        *_columns(Run, Commit, Software, Machine),
        *((name, _TYPES[kind]) for kind, names in _OF_A_CASE.items() for name in names.split()),
        *_columns(Role, Measurement),
    ]
)
COLUMNS: dict[str, pa.DataType] = dict(zip(SCHEMA.names, SCHEMA.types, strict=True))
assert len(COLUMNS) == len(SCHEMA), "two parts of a row share a column"


def to_table(rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Type the rows. Columns they lack are null; columns of their own get an inferred type.

    A row that states no `schema_version` is of the first, which asks for the fewest columns.
    """
    stamped = [{"schema_version": 1, **row} for row in rows]
    names = dict.fromkeys([*COLUMNS, *(name for row in stamped for name in row)])
    values = {name: [_storable(row.get(name)) for row in stamped] for name in names}
    return pa.table({name: pa.array(values[name], COLUMNS.get(name), from_pandas=True) for name in names})


def _storable(value: Any) -> Any:
    # A file name that is not UTF-8 must not cost a finished measurement.
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
