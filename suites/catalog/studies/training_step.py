"""When do dense gradients, sparse ones or a fused optimizer give the fastest training step?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import reference
from suites.catalog.phases import Phase
from suites.catalog.problem import Call, Expected, Inputs, Results
from suites.catalog.registry import suite
from suites.catalog.studies.study import Study
from suites.inputs import seeded, workloads
from suites.inputs.survey import Survey
from suites.model.cases import DTYPE_BYTES, Case, Lookups, Request, Workload

LEARNING_RATE, EPS = 2**-4, 1e-10
# From 0, Adagrad's first step would be the gradient's sign, and any sum of that sign would pass the check.
ACCUMULATOR = 1.0
BETAS = 0.9, 0.999
# Adam's first step from here is Adagrad's from ACCUMULATOR. No row's state is zero: our slowest case.
SECOND_MOMENT = ACCUMULATOR * (1 - BETAS[1]) / BETAS[1]
ROW_WISE = "rowwise_adagrad"
_STATE_TABLES = {"sgd": 0, "adagrad": 1, "adam": 2, ROW_WISE: 0}  # by optimizer
_SURVEYED = ("sgd", "adagrad")  # which every set-up has
_FEW_LOOKUPS = Workload("few-lookups", 300_000, 32, 2_048, bag_size=1)
_SETUPS = 5  # each has its own tables, and all are alive while they take turns


class Bags(NamedTuple):
    """One table's part of a call."""

    indices: Tensor
    offsets: Tensor  # without a closing entry


@dataclass(frozen=True)
class Learner:
    """One implementation's own tables and optimizer."""

    bind: Callable[[Sequence[Bags]], Callable[[], Tensor]]  # lays a call out, and returns its lookup
    update: Callable[[], object]  # applies the gradients, and drops them
    tables: Sequence[Tensor]
    restart: Callable[[], object]  # gives the optimizer the state that it began with


@dataclass(frozen=True)
class Training:
    """The first of a batch's arguments."""

    start: Sequence[Tensor]  # the tables before training, the narrowest first
    calls: Sequence[Sequence[Bags]]
    learners: dict[object, Learner] = field(repr=False)  # shared by a case's batches

    def touched(self, table: int) -> Tensor:
        return torch.cat([call[table].indices for call in self.calls]).unique().long()


@suite("training_step")
class TrainingStep(Study):
    dtypes = ("float32", "float64", "bfloat16")  # a hot row's squared gradient overflows float16
    phases = {"step": Phase(lambda call, *_: call.forward, differentiates=False)}  # noqa: RUF012
    many_tables = True
    slow_imports = ("torch._dynamo",)  # by torch.optim

    def cases(self, request: Request) -> Iterator[Case]:
        if request.workload:
            return (self.case(request.workload, optimizer) for optimizer in _STATE_TABLES)
        listed = workloads.training_steps(request.preset, request.device_type)
        if request.preset != "smoke":
            loads = [load for load, optimizer in listed if optimizer == "adagrad"]
            listed += [(load, ROW_WISE) for load in loads] + [
                (load, "adam") for load in (_FEW_LOOKUPS, *loads)
            ]
        return starmap(self.case, listed)

    def memory_bound(self, request: Request) -> Iterator[Case]:
        yield self.case(workloads.UNCACHED, "adagrad")

    def surveyed(self, survey: Survey) -> Iterator[Case]:
        return (self.case(d.load, d.pick(_SURVEYED)) for d in survey.draws(self.name, 6, bags=True))

    def case(self, load: Workload, optimizer: str) -> Case:
        op = "embedding" if load.calls > 1 else "embedding_bag"
        return Case(self.name, load, "step", options={"op": op, "optimizer": optimizer})

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        load = replace(case.workload, tables=tuple(sorted(case.workload.tables, key=lambda table: table.dim)))
        start = [
            seeded.values((table.rows, table.dim), case.dtype, device, f"table {number}")
            for number, table in enumerate(_tables(load))
        ]
        learners: dict[object, Learner] = {}

        def bags(batch: Lookups) -> Bags:
            assert batch.offsets is not None
            return Bags(
                *(seeded.index_tensor(a, case.index_dtype, device) for a in (batch.indices, batch.offsets))
            )

        for calls in seeded.steps(load):
            step = Training(start, [[bags(batch) for batch in call] for call in calls], learners)
            samples = len(step.calls[0][0].offsets)
            upstream = seeded.values((samples, sum(t.size(1) for t in start)), case.dtype, device, "upstream")
            # The tensors come again on their own, for the inputs' digest.
            tensors = (*start, *(tensor for call in step.calls for part in call for tensor in part))
            touched = sum(len(step.touched(number)) for number in range(len(start)))
            columns = {"distinct_rows": touched, "bags": samples, "share_touched": touched / load.rows}
            yield Inputs(case, (step, *tensors), upstream=upstream, columns=columns, wall_clock=True)

    def reference(self, inputs: Inputs) -> list[Expected]:
        """The last call's output, each table's touched rows after the update, and that no other row moved."""
        step: Training = inputs.args[0]
        edges = np.cumsum([table.size(1) for table in step.start])[:-1]
        outputs, updated = [], []
        for number, upstream in enumerate(np.split(reference.host(inputs.upstream), edges, axis=1)):
            table, calls = step.start[number], [_flat(call[number]) for call in step.calls]
            indices, bags = calls[-1]
            outputs.append(
                reference.row_sums(inputs, table, indices, bags, len(upstream), np.ones(len(bags)))
            )
            indices, bags = map(np.concatenate, zip(*calls, strict=True))
            rows, targets = np.unique(indices, return_inverse=True)
            sums = reference.weighted_sums(targets, len(rows), np.ones(len(bags)), upstream, bags)
            updated.append(_updated(inputs.case, reference.take(table, rows).double(), sums))
        value, magnitude, terms = (
            torch.cat([getattr(each, name).expand_as(each.value) for each in outputs], dim=1)
            for name in ("value", "magnitude", "terms")
        )
        return [
            Expected(value, magnitude, terms),
            *updated,
            Expected(torch.zeros(len(updated), dtype=torch.int64)),
        ]

    def lookups(self, case: Case) -> int:
        return case.workload.lookups * case.workload.calls

    def footprint(self, case: Case) -> int:
        size, tables = DTYPE_BYTES[case.dtype], _tables(case.workload)
        copies = 3 + _SETUPS * (1 + _STATE_TABLES[str(case.options["optimizer"])])
        elements = sum((copies * t.rows + 4 * t.lookups * case.workload.calls) * t.dim for t in tables)
        return elements * size + self.host_footprint(case)

    def host_footprint(self, case: Case) -> int:
        return case.workload.calls * sum(t.lookups * (32 * t.dim + 64) for t in _tables(case.workload))


def train(inputs: Inputs, build: Callable[[Case, Sequence[Tensor]], Learner]) -> Call:
    """One batch's step, on the learner that `build` makes once for the case."""
    step: Training = inputs.args[0]
    if build not in step.learners:
        step.learners[build] = build(inputs.case, step.start)
    learner = step.learners[build]
    *earlier, last = map(learner.bind, step.calls)

    def run() -> Tensor:
        for lookup in earlier:
            lookup().backward(inputs.upstream)
        (output := last()).backward(inputs.upstream)
        learner.update()
        return output.detach()

    def rewind() -> None:
        for table, start in zip(learner.tables, step.start, strict=True):
            table.copy_(start)
        learner.restart()

    def finish(results: Results) -> Results:
        touched, strayed = [], []
        for number, (table, start) in enumerate(zip(learner.tables, step.start, strict=True)):
            rows = step.touched(number)
            touched.append(table[rows])
            strayed.append(not table.index_copy_(0, rows, start[rows]).equal(start))
        return *results, *touched, torch.tensor(strayed, dtype=torch.int64)

    return Call(run, finish=finish, rewind=rewind)


def table_after_table(call: Sequence[Bags]) -> tuple[Tensor, Tensor]:
    """FBGEMM's layout, which its users' data loaders give."""
    starts = np.cumsum([0, *(len(bags.indices) for bags in call)]).tolist()
    offsets = [bags.offsets + start for bags, start in zip(call, starts, strict=False)]
    return torch.cat([bags.indices for bags in call]), torch.cat(
        [*offsets, offsets[0].new_tensor(starts[-1:])]
    )


def _tables(load: Workload) -> Sequence[Workload]:
    return load.tables or (load,)


def _flat(bags: Bags) -> tuple[np.ndarray, np.ndarray]:
    """The indices, and each one's bag."""
    indices, offsets = map(reference.host, bags)
    return indices, np.repeat(np.arange(len(offsets)), np.diff(offsets, append=len(indices)))


def _updated(case: Case, rows: Tensor, gradient: Expected) -> Expected:
    assert isinstance(gradient.magnitude, Tensor)
    optimizer, direction, error = case.options["optimizer"], gradient.value, gradient.magnitude
    scale, terms = None, gradient.terms + 6
    if optimizer != "sgd":  # the direction then changes no faster than the gradient
        squares = (direction**2).mean(1, keepdim=True) if optimizer == ROW_WISE else direction**2
        direction = direction / ((ACCUMULATOR + squares).sqrt() + EPS)
        scale = LEARNING_RATE  # the size of a step, however long the sum
    if optimizer == ROW_WISE:  # and with the error of the row's sum of squares
        error = error + direction.abs() * (error**2).mean(1, keepdim=True).sqrt()
        terms = terms + rows.size(1)
    magnitude = rows.abs() + LEARNING_RATE * error
    return Expected(
        rows - LEARNING_RATE * direction,
        magnitude,
        terms,
        roundings=case.workload.calls,
        scale=scale,
    )
