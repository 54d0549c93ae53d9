import numpy as np

from suites.inputs import traces


def read(path, lookups=traces.MAX_LOOKUPS, rows=None, **options):
    return traces.read(traces.Source(str(path), **options), lookups, rows)


def contents(trace):
    return tuple(None if a is None else a.tolist() for a in (trace.indices, trace.offsets, trace.weights))


def bags(trace):
    return [part.tolist() for part in np.split(trace.indices, trace.offsets[1:-1])]
