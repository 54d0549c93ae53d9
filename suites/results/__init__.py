"""Stored runs and comparisons, and all that is concluded from them. Needs no torch."""

# ruff: noqa: F401
from suites.model.measurement import BASELINE, FAILURES, MEASURED, STATUSES, Row
from suites.results.files import (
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
from suites.results.runs import merge, new_run_id, speedups
from suites.results.schema import COLUMNS, SCHEMA, SCHEMA_VERSION, to_table
