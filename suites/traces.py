"""Reading the lookups in a file. docs/traces.md lists the formats."""

from suites.inputs.traces import DTYPES, MAX_BYTES, MAX_LOOKUPS, Source, Trace, TraceError, read, read_tables

__all__ = ["DTYPES", "MAX_BYTES", "MAX_LOOKUPS", "Source", "Trace", "TraceError", "read", "read_tables"]
