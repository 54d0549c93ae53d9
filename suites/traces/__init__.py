"""Index traces: the lookups of a real model or data set, read from a file."""

from suites.traces.reading import read
from suites.traces.source import Source, add_arguments, from_arguments
from suites.traces.trace import MAX_BYTES, MAX_LOOKUPS, Trace, TraceError

__all__ = [
    "MAX_BYTES",
    "MAX_LOOKUPS",
    "Source",
    "Trace",
    "TraceError",
    "add_arguments",
    "from_arguments",
    "read",
]
