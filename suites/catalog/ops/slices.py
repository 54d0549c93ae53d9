"""What index_select, index_add and scatter_add share. The option `layout` shapes the index:

rows    `lookups` row numbers with the workload's skew, as a graph's edges name its nodes
routed  each row `lookups / rows` times, grouped by expert, as a mixture of experts dispatches its tokens
"""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import torch

from suites.catalog.ops import base, reference
from suites.catalog.ops.base import FIRST_ORDER, FORWARD, INT32
from suites.catalog.ops.recorded import Recorded
from suites.catalog.problem import Expected, Inputs
from suites.inputs import seeded
from suites.inputs import workloads as w
from suites.inputs.survey import Survey
from suites.model.cases import INDEX_DTYPES, Case, Request, Workload


class SliceSuite(base.OpSuite):
    recorded = Recorded()
    summing: Sequence[str]  # the phases that add rows up. The others copy them

    def smoke(self) -> Iterator[Case]:
        yield from self.cross(w.SMALL_GRAPH, FIRST_ORDER, layout="rows")
        yield from self.routed(w.SMALL_ROUTING, self.summing, ("bfloat16",), INT32)

    def default(self, request: Request) -> Iterator[Case]:
        yield from self.cross(w.GRAPH, self.summing, layout="rows")
        yield from self.routed(w.ROUTING, FIRST_ORDER, ("float32",), ("int64",))
        yield from self.routed(w.ROUTING, self.summing, ("bfloat16",), INT32)

    def full(self, request: Request) -> Iterator[Case]:
        yield from self.custom(w.GRAPH, "full")
        yield from self.routed(w.ROUTING, FIRST_ORDER, self.dtypes, INDEX_DTYPES)

    def memory_bound(self, request: Request) -> Iterator[Case]:
        return self.cross(w.UNCACHED, self.summing, layout="rows")

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        for draw in survey.draws(self.name, 6):
            yield from self.cross(draw.load, self.summing, (draw.dtype,), layout="rows")

    def custom(self, load: Workload, preset: str) -> Iterator[Case]:
        yield from self.cross(
            load, FIRST_ORDER, self.dtypes if preset == "full" else ("float32",), layout="rows"
        )

    def routed(self, load: Workload, *axes: Sequence[str]) -> Iterator[Case]:
        return self.cross(load, *axes, layout="routed")

    def batches(self, case: Case) -> Iterator[np.ndarray]:
        load = case.workload
        if case.options["layout"] == "rows":
            return (batch.indices for batch in seeded.lookups(load))
        choices = (seeded.routes(load, w.EXPERTS, f"routes {n}") for n in count())
        return (np.argsort(experts, axis=None, kind="stable") // experts.shape[1] for experts in choices)


class AddSuite(SliceSuite):
    """An op of `(input, dim, index, source)`. Its backward is by `source`."""

    summing = FORWARD

    def default(self, request: Request) -> Iterator[Case]:
        yield from super().default(request)
        yield from self.cross(w.moe_combine(request.device_type), FORWARD, ("bfloat16",), layout="routed")

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        shared, load = base.Operands(case, device), case.workload
        source, upstream = (
            shared.values((load.lookups, load.dim), "source"),
            shared.upstream(load.rows, load.dim),
        )
        for rows in self.batches(case):
            args = shared.table, 0, self.shaped(shared.index(rows), source), source
            yield Inputs(case, args, wrt=(source,), upstream=upstream, columns=seeded.skew_columns(rows))

    def sums_rows(self, case: Case) -> bool:
        return case.phase in self.summing and case.options.get("layout") != "top-k"

    def shaped(self, rows: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """The op's index for these rows."""
        return rows

    def reference(self, inputs: Inputs) -> list[Expected]:
        table, _, index, source = inputs.args
        rows = reference.host(index.view(len(index), -1)[:, 0])
        if inputs.upstream is not None:
            return [Expected(reference.take(inputs.upstream, rows))]
        terms = np.ones(len(rows)), source, np.arange(len(rows))
        return [reference.added_to(table, reference.summed_rows(rows, len(table), *terms))]

    def traffic(self, inputs: Inputs) -> tuple[int, int]:
        table, _, index, source = inputs.args
        listed = index.untyped_storage().nbytes()
        if inputs.upstream is None:
            return listed + table.nbytes + source.nbytes, table.nbytes
        return listed + inputs.columns["distinct_rows"] * source[0].nbytes, source.nbytes
