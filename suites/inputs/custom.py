"""The user's own workload: a trace, or a shape described by flags."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

from suites.inputs import traces
from suites.inputs.workloads import printable
from suites.model.cases import BATCHES, Lookups, Workload
from suites.model.config import SHAPE_FLAGS, TRACE_FLAGS, Notify, Selection, as_flags
from suites.model.errors import UsageError

ROWS, DIM, LOOKUPS, BAG_SIZE = 100_000, 64, 16_384, 32
BAGGED_LOOKUPS = 131_072  # a trace with bags of its own needs more lookups to hold many bags
MAX_SWEEP = 256


class Shape(NamedTuple):
    """One value of each of SHAPE_FLAGS, or None for its default."""

    rows: int | None
    dim: int | None
    lookups: int | None
    bag_size: int | None
    zipf: float | None


def workloads(asked: Selection, say: Notify) -> list[Workload]:
    """One for each point of a sweep, and none where the preset's stand. `say` hears what a trace held."""
    axes = [value if isinstance(value := getattr(asked, name), list) else [value] for name in SHAPE_FLAGS]
    if (count := math.prod(map(len, axes))) > MAX_SWEEP:
        raise UsageError(f"these lists cross into {count:,} shapes, and a sweep takes at most {MAX_SWEEP}")
    shapes, reading = (
        list(starmap(Shape, product(*axes))),
        {name: getattr(asked, name) for name in TRACE_FLAGS},
    )
    if asked.trace is not None:
        read, say_once = cache(partial(traces.read_tables, traces.Source(**reading))), cache(say)
        try:
            return [_from_trace(read, asked.table, shape, say_once) for shape in shapes]
        except traces.TraceError as error:
            raise UsageError(str(error)) from error
    if stray := as_flags(reading):
        raise UsageError(f"{stray[0]} needs --trace FILE")
    if not asked.workload_flags():
        return []
    return [named("custom", s, s.rows or ROWS, s.dim or DIM, s.lookups or LOOKUPS) for s in shapes]


def _from_trace(
    read: Callable[..., list[traces.Trace]], table: str | None, asked: Shape, say: Notify
) -> Workload:
    if asked.zipf is not None:
        raise UsageError("--zipf describes made-up indices, so it cannot go with --trace")
    if (asked.lookups or 0) > traces.MAX_LOOKUPS:
        raise UsageError(f"--lookups: at most {traces.MAX_LOOKUPS} are read from a trace")
    found, *more = read(asked.lookups * BATCHES if asked.lookups else BAGGED_LOOKUPS, asked.rows)
    if more:
        return _of_tables([found, *more], asked, say)
    say(found.summary())
    offsets = None if found.offsets is None or asked.bag_size else found.offsets[:-1]
    wanted = asked.lookups or (LOOKUPS if offsets is None else BAGGED_LOOKUPS)
    lookups = min(wanted, len(found.indices))
    if asked.lookups and lookups < wanted:
        say(f"The trace is shorter than --lookups, so each call takes {lookups:,}.")
    name = found.name + ("" if table is None else f"-table-{table}")
    load = named(name, asked, found.rows, asked.dim or found.dim or DIM, lookups)
    return replace(load, source="trace", trace=Lookups(found.indices, offsets, found.weights))


def _of_tables(found: list[traces.Trace], asked: Shape, say: Notify) -> Workload:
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
    return replace(load, name=named(f"{found[0].name}-all", asked, load.rows, load.dim, load.lookups).name)


def named(stem: str, asked: Shape, rows: int, dim: int, lookups: int) -> Workload:
    name = f"{printable(stem)}-{rows}x{dim}-n{lookups}"
    name += f"-bag{asked.bag_size}" if asked.bag_size else ""
    name += f"-zipf{asked.zipf:g}" if asked.zipf else ""
    bag_size = asked.bag_size or BAG_SIZE
    return Workload(name, rows, dim, lookups, zipf=asked.zipf or None, bag_size=bag_size, source="shape")
