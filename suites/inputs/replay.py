"""A recording's calls as the cases that race exactly them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from suites.inputs.traces import TraceError, replays
from suites.inputs.workloads import printable
from suites.model.cases import Case, Workload
from suites.model.config import SHAPE_FLAGS, TRACE_FLAGS, Notify, Selection, as_flags
from suites.model.errors import UsageError
from suites.model.traces import ALL_TABLES

_RESHAPING = [name for name in (*TRACE_FLAGS, *SHAPE_FLAGS) if name not in ("trace", "table")]


def is_meant(given: dict[str, object]) -> bool:
    """Whether these flags name a recording and ask for nothing but what it holds."""
    asks_more = given.keys() & {"preset", "suite", *_RESHAPING} or given.get("table") == ALL_TABLES
    return not asks_more and isinstance(trace := given.get("trace"), str) and replays.holds_calls(trace)


def cases(asked: Selection, say: Notify) -> list[Case]:
    """The busiest come first."""
    if asked.trace is None or not replays.holds_calls(asked.trace):
        raise UsageError(
            "--replay needs --trace with a recording that lists its calls; suites.record makes one"
        )
    if stray := as_flags({name: getattr(asked, name) for name in _RESHAPING}):
        raise UsageError(f"--replay races the calls as they were made, so it cannot go with {stray[0]}")
    try:
        kinds, left_out = replays.read(asked.trace)
    except TraceError as error:
        raise UsageError(str(error)) from error
    loads = sorted(map(_workload, kinds), key=_traffic, reverse=True)
    taken: Counter[tuple[str, str]] = Counter()
    for place, load in enumerate(loads):
        assert load.call
        taken[key := (load.call.op, load.name)] += 1
        loads[place] = load if taken[key] == 1 else replace(load, name=f"{load.name}-{taken[key]}")
    loads = _of_table(loads, asked.table)
    missed = f" It had no room for {left_out:,} more." if left_out else ""
    calls = sum(load.recorded_calls for load in loads)
    say(f"Replaying {asked.trace}: {calls:,} recorded calls, of {len(loads):,} kinds.{missed}")
    return [case for load in loads for case in _phases(load)]


def _workload(kind: replays.Kind) -> Workload:
    call, calls, batches = kind
    shape, lookups = batches[0].table_shape, batches[0].indices.size
    name = f"{printable(call.site)}-{'x'.join(map(str, shape))}-n{lookups}"
    rows = shape[call.dim]
    return Workload(
        name,
        rows,
        math.prod(shape) // rows,
        lookups,
        source="trace",
        batches=tuple(batches),
        call=call,
        recorded_calls=calls,
    )


def _traffic(load: Workload) -> int:
    """The elements that all its calls moved."""
    assert load.call
    elementwise = load.call.op in ("gather", "scatter_add")
    return load.recorded_calls * math.prod(load.batches[0].index_shape) * (1 if elementwise else load.dim)


def _of_table(loads: list[Workload], wanted: str | None) -> list[Workload]:
    def names(load: Workload) -> list[str]:
        call = load.call
        assert call
        return [
            call.site,
            *([] if call.table is None else [str(call.table), f"table{call.table}-{load.rows}x{load.dim}"]),
        ]

    if chosen := [load for load in loads if wanted in (None, ALL_TABLES, *names(load))]:
        return chosen
    known = ", ".join(dict.fromkeys(names(load)[0] for load in loads))
    raise UsageError(f"--table {wanted!r} is not in the recording, which has {known}")


def _phases(load: Workload) -> Iterator[Case]:
    call = load.call
    assert call
    options = dict(call.options) | ({} if call.op.startswith("embedding") else {"layout": "recorded"})
    yield Case(call.op, load, "forward", call.dtype, call.index_dtype, options)
    if call.learns:
        # The rescaling is the forward's work. An optimizer must sum a sparse gradient's rows, so that counts.
        options = {name: value for name, value in options.items() if name not in ("max_norm", "norm_type")}
        options |= {"sparse": "coalesced"} if call.sparse else {}
        yield Case(call.op, load, "backward", call.dtype, call.index_dtype, options)
