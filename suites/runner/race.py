"""One case, raced in this very process, for functions that a script or a notebook defines."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from suites import devices, results
from suites.catalog import plugins, registry, selection
from suites.catalog.ops.edges.cases import fitting
from suites.devices import allocator
from suites.engine import capacity
from suites.engine.worker import Worker
from suites.inputs import team
from suites.model.cases import Case, Task
from suites.model.config import Selection, Settings
from suites.model.errors import UsageError
from suites.model.measurement import FAILURES, Measurement

Sweep = int | Sequence[int] | None

_FIRST = (
    "phase",
    "impl",
    "status",
    "time_median_s",
    "speedup",
    "peak_bytes",
    "deterministic",
    "rel_error",
    "reason",
)


def race(
    functions: Mapping[str, Callable[..., Any]],
    op: str,
    *,
    rows: Sweep = None,
    dim: Sweep = None,
    lookups: Sweep = None,
    bag_size: Sweep = None,
    zipf: float | Sequence[float] | None = None,
    phases: Sequence[str] = ("forward", "backward"),
    dtype: str = "float32",
    index_dtype: str = "int64",
    device: str = "auto",
    peers: bool = False,
    edges: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Check and time `functions` beside stock and embedlab, and return a row for each one and phase.

    Each takes the arguments of stock's `op`. `options`, such as `mode="mean"`, are as in a workloads file.
    The table has `rows` x `dim` values of `dtype`, on `device`. There are `lookups` indices of `index_dtype`,
    in bags of `bag_size`, with the skew `zipf`. A list of values for a size or the skew races each of them.
    `phases` names what is timed, and `peers` adds other libraries' kernels.

    They run with this process's threads and allocator, and one that crashes the process takes it down.

    With `edges`, each function is then checked on the tiny edge cases that are called like the race's own.
    One that fails there has that failure as its row, and no time.
    """
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise UsageError('race takes functions by name, as in race({"mine": function}, "embedding")')
    shape = {"rows": rows, "dim": dim, "lookups": lookups, "bag_size": bag_size, "zipf": zipf}
    entry = {"ops": op, "phases": phases, "dtypes": dtype, "index_dtypes": index_dtype, "options": options}
    cases = team.cases(entry | {name: v for name, v in shape.items() if v is not None}, Path(), print)
    chosen, heap = devices.resolve(device)[0], "retained" if allocator.is_retained() else "system"
    free = chosen.capacity(), devices.get("cpu").capacity()
    registry.load()
    if reason := next(filter(None, (capacity.refusal(case, chosen, *free) for case in cases)), None):
        raise UsageError(f"this shape cannot fit in memory: {reason}")
    threads, precision, found = torch.get_num_threads(), torch.get_float32_matmul_precision(), []
    about = {"run_id": results.new_run_id(), "device": chosen.name, "threads": threads, "allocator": heap}
    with _entered(functions, op):
        worker = Worker(Settings(chosen.name, threads, heap, "smoke"))
        gc.freeze()  # or each collection between cases walks through all that the caller has imported
        try:
            tasks = [Task(case, selection.entrants(Selection(peers=peers), case)) for case in cases]
            outcomes = [worker.measure(task, None) for task in tasks]
            # The edges come last, so that a compiled function is timed on the race's shapes alone.
            for case, measured in zip(cases, outcomes, strict=True):
                unfailed = [name for name in functions if measured[name].measured]
                measured |= _edge_failures(worker, case, unfailed) if edges else {}
                found += [about | registry.row(case, name, each) for name, each in measured.items()]
        finally:
            worker.release()
            gc.unfreeze()
            torch.set_float32_matmul_precision(precision)
    table = results.to_table(found).to_pandas()
    table["speedup"] = results.speedups(table)
    return table[[*_FIRST, *(name for name in table if name not in _FIRST and table[name].notna().any())]]


def _edge_failures(worker: Worker, case: Case, names: Sequence[str]) -> dict[str, Measurement]:
    """Each function's first wrong result on an edge, or else its first other failure."""
    failures: dict[str, Measurement] = {}
    for edge in fitting(case) if names and registry.SUITES[case.suite].edges else ():
        for name, found in worker.check(Task(edge, tuple(names))).items():
            earlier = failures.get(name)
            if found.status in FAILURES and (not earlier or found.status == "wrong" != earlier.status):
                reason = f"on the edge case {edge.id}: {found.reason}"
                failures[name] = Measurement(found.status, reason, found.rel_error)
    return failures


@contextmanager
def _entered(functions: Mapping[str, Callable[..., Any]], op: str) -> Iterator[None]:
    """For this race alone, so that a notebook's cell can be edited and run again."""
    entries = registry.IMPLEMENTATIONS[op]
    before = dict(entries)
    try:
        for name, function in functions.items():
            if not isinstance(name, str) or plugins.is_reserved(name):
                raise UsageError(
                    f"{name!r} cannot name your function: give text that does not start with embedlab"
                )
            if name in entries and entries[name].origin == "plugin":
                del entries[name]
            registry.implementation(name, op, origin="plugin")(function)
        yield
    finally:
        entries.clear()
        entries.update(before)
