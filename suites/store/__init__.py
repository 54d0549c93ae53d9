"""Runs on disk: one parquet file each, one row per case and implementation. Needs no torch."""

from suites.store.files import (
    CorruptFile,
    ForeignFile,
    NewerSchema,
    StoreError,
    list_files,
    read,
    read_folder,
    read_table,
    write,
    write_atomically,
)
from suites.store.runs import merge, new_run_id, speedups
from suites.store.schema import BASELINE, COLUMNS, FAILURES, SCHEMA, SCHEMA_VERSION, STATUSES, Row, to_table

__all__ = [
    "BASELINE",
    "COLUMNS",
    "FAILURES",
    "SCHEMA",
    "SCHEMA_VERSION",
    "STATUSES",
    "CorruptFile",
    "ForeignFile",
    "NewerSchema",
    "Row",
    "StoreError",
    "list_files",
    "merge",
    "new_run_id",
    "read",
    "read_folder",
    "read_table",
    "speedups",
    "to_table",
    "write",
    "write_atomically",
]
