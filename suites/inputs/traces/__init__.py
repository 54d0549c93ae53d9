"""Index traces: the lookups of a real model or data set, read from a file."""

from suites.inputs.traces.reading import read, read_tables
from suites.inputs.traces.tokens import DTYPES
from suites.inputs.traces.trace import MAX_BYTES, MAX_LOOKUPS, TraceError
from suites.model.traces import Source, Trace

__all__ = ["DTYPES", "MAX_BYTES", "MAX_LOOKUPS", "Source", "Trace", "TraceError", "read", "read_tables"]
