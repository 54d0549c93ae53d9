"""The user's own workload: a trace, or a shape described by flags."""

from dataclasses import replace

import numpy as np

from suites.inputs import traces
from suites.model.cases import BATCHES, Lookups, Workload
from suites.model.config import TRACE_FLAGS, Say, Selection, as_flags
from suites.model.errors import UsageError

ROWS, DIM, LOOKUPS, BAG_SIZE = 100_000, 64, 16_384, 32
BAGGED_LOOKUPS = 131_072  # a trace with bags of its own needs more lookups to hold many bags


def workload(asked: Selection, say: Say) -> Workload | None:
    """None where the preset's workloads stand. `say` hears what a trace held."""
    reading = {name: getattr(asked, name) for name in TRACE_FLAGS}
    if asked.trace is not None:
        try:
            return _from_trace(traces.Source(**reading), asked, say)
        except traces.TraceError as error:
            raise UsageError(str(error)) from error
    if stray := as_flags(reading):
        raise UsageError(f"{stray[0]} needs --trace FILE")
    if not asked.workload_flags():
        return None
    return _named("custom", asked, asked.rows or ROWS, asked.dim or DIM, asked.lookups or LOOKUPS)


def _from_trace(source: traces.Source, asked: Selection, say: Say) -> Workload:
    if asked.zipf is not None:
        raise UsageError("--zipf describes made-up indices, so it cannot go with --trace")
    if (asked.lookups or 0) > traces.MAX_LOOKUPS:
        raise UsageError(f"--lookups: at most {traces.MAX_LOOKUPS} are read from a trace")
    found, *more = traces.read_tables(
        source, asked.lookups * BATCHES if asked.lookups else BAGGED_LOOKUPS, asked.rows
    )
    if more:
        return _of_tables([found, *more], asked, say)
    say(found.summary())
    offsets = None if found.offsets is None or asked.bag_size else found.offsets[:-1]
    wanted = asked.lookups or (LOOKUPS if offsets is None else BAGGED_LOOKUPS)
    lookups = min(wanted, len(found.indices))
    if asked.lookups and lookups < wanted:
        say(f"The trace is shorter than --lookups, so each call takes {lookups:,}.")
    name = found.name + ("" if source.table is None else f"-table-{source.table}")
    load = _named(name, asked, found.rows, asked.dim or found.dim or DIM, lookups)
    return replace(load, source="trace", trace=Lookups(found.indices, offsets, found.weights))


def _of_tables(found: list[traces.Trace], asked: Selection, say: Say) -> Workload:
    """A call takes the same samples from every table: as many as hold about --lookups indices in all."""
    edges = [
        np.arange(0, len(trace.indices) + 1, asked.bag_size or 1)
        if trace.offsets is None or asked.bag_size
        else trace.offsets
        for trace in found
    ]
    samples = min(map(len, edges)) - 1
    before = np.sum([each[: samples + 1] for each in edges], axis=0)  # the lookups before each sample
    if not before[-1]:
        raise UsageError(f"{found[0].name}: the bags that every table has hold no lookups")
    batch = min(int(np.searchsorted(before, asked.lookups or BAGGED_LOOKUPS)), samples)
    tables = []
    for trace, each in zip(found, edges, strict=True):
        cuts = (each[first : first + batch + 1] for first in range(0, samples - batch + 1, batch)[:BATCHES])
        batches = tuple(Lookups(trace.indices[cut[0] : cut[-1]], cut[:-1] - cut[0]) for cut in cuts)
        shape = trace.rows, asked.dim or trace.dim or DIM, len(batches[0].indices)
        tables.append(Workload(trace.name, *shape, source="trace", batches=batches))
    load = Workload.of_tables("", tables)
    unweighted = " Its sample weights are left out." if any(t.weights is not None for t in found) else ""
    say(
        f"Read {found[0].name}: {len(tables)} tables of {load.rows:,} rows in all. "
        f"A call takes {batch:,} bags of each, with {load.lookups:,} lookups.{unweighted}"
    )
    return replace(load, name=_named(f"{found[0].name}-all", asked, load.rows, load.dim, load.lookups).name)


def _named(stem: str, asked: Selection, rows: int, dim: int, lookups: int) -> Workload:
    name = "".join(c if c.isprintable() and c != "/" else "_" for c in stem) + f"-{rows}x{dim}-n{lookups}"
    name += f"-bag{asked.bag_size}" if asked.bag_size else ""
    name += f"-zipf{asked.zipf:g}" if asked.zipf else ""
    bag_size = asked.bag_size or BAG_SIZE
    return Workload(name, rows, dim, lookups, zipf=asked.zipf or None, bag_size=bag_size, source="shape")
