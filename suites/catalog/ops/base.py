"""What the ops' suites share: how presets become cases, and the tensors of each phase."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from suites.catalog.ops import reference
from suites.catalog.ops.edges.shapes import EDGES
from suites.catalog.ops.edges.suite import Edges
from suites.catalog.problem import Inputs
from suites.catalog.registry import Suite
from suites.inputs import seeded, workloads
from suites.model.cases import DTYPE_BYTES, INDEX_DTYPES, Case, Option, Request, Workload

FORWARD, BACKWARD, DOUBLE, STEP = ("forward",), ("backward",), ("double_backward",), ("step",)
FIRST_ORDER = FORWARD + BACKWARD
THREE_PHASES = FIRST_ORDER + DOUBLE
GRADIENTS = BACKWARD + DOUBLE + STEP
BOTH = ("float32", "bfloat16")
INT32 = ("int32",)
PADDING_SHARE = 0.25


class OpSuite(Suite):
    def __init__(self) -> None:
        self.edges = Edges(self.name) if self.name in EDGES else None

    def cases(self, request: Request) -> Iterable[Case]:
        if request.workload:
            return self.custom(request.workload, request.preset)
        if request.preset == "smoke":
            return self.smoke()
        listed = list(self.default(request))
        return listed if request.preset == "default" else [*listed, *self.full(request)]

    @abstractmethod
    def smoke(self) -> Iterator[Case]: ...

    @abstractmethod
    def default(self, request: Request) -> Iterator[Case]: ...

    def full(self, request: Request) -> Iterator[Case]:
        """What the full preset adds to the default one."""
        for load in workloads.tables(request.device_type, request.device_bytes):
            yield from self.custom(load, "full")

    @abstractmethod
    def custom(self, load: Workload, preset: str) -> Iterator[Case]: ...

    def cross(
        self,
        load: Workload,
        phases: Sequence[str],
        dtypes: Sequence[str] = ("float32",),
        index_dtypes: Sequence[str] = ("int64",),
        /,
        **options: Option,
    ) -> Iterator[Case]:
        for phase, dtype, index_dtype in product(phases, dtypes, index_dtypes):
            if index_dtype == "int64" or max(load.rows, load.lookups) < 2**31:
                yield Case(self.name, load, phase, dtype, index_dtype, options)

    def core(self, load: Workload, preset: str, /, **options: Option) -> Iterator[Case]:
        """The three phases and both index dtypes, in as many dtypes as the preset affords."""
        dtypes = tuple(DTYPE_BYTES) if preset == "full" else ("float32",)
        yield from self.cross(load, THREE_PHASES, dtypes, INDEX_DTYPES, **options)
        if preset == "default":
            yield from self.cross(load, THREE_PHASES, ("bfloat16",), **options)

    def sparse(self, load: Workload, /, **options: Option) -> Iterator[Case]:
        for form in ("returned", "coalesced"):
            yield from self.cross(load, BACKWARD, **options, sparse=form)

    def width(self, case: Case) -> int:
        """The elements that one lookup reads."""
        return case.workload.dim

    def footprint(self, case: Case) -> int:
        load, size = case.workload, DTYPE_BYTES[case.dtype]
        tables = 1 if case.phase == "forward" else 3  # with two gradients to compare, or one and a cotangent
        outputs_and_indices = self.lookups(case) * (3 * self.width(case) * size + 32)
        return tables * load.rows * load.dim * size + outputs_and_indices + self.host_footprint(case)

    def host_footprint(self, case: Case) -> int:
        """The float64 reference: its values and their magnitudes."""
        load, whole = case.workload, self.lookups(case) * (16 * self.width(case) + 32)
        in_blocks = reference.summed_rows_bytes(load.lookups, load.rows * load.dim)
        return min(whole, in_blocks) if self.sums_rows(case) else whole

    def sums_rows(self, case: Case) -> bool:
        """Whether its reference is `reference.summed_rows`, which never holds all of the terms."""
        return False


class Operands:
    """A case's table, and what its phase needs beside it. All batches share them."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, self.device = case, device
        shape = (case.workload.rows, case.workload.dim)
        self.table = self.values(shape, "table")
        self.cotangents = (self.values(shape, "cotangent"),) if case.phase == "double_backward" else ()
        self._upstreams: dict[tuple[int, ...], Tensor] = {}

    def values(self, shape: Sequence[int], seed: str) -> Tensor:
        return seeded.values(shape, self.case.dtype, self.device, seed)

    def index(self, array: np.ndarray) -> Tensor:
        return seeded.index_tensor(array, self.case.index_dtype, self.device)

    def upstream(self, *shape: int) -> Tensor | None:
        if self.case.phase != "forward" and shape not in self._upstreams:
            self._upstreams[shape] = self.values(shape, "upstream")
        return self._upstreams.get(shape)

    def padded(self, indices: np.ndarray) -> np.ndarray:
        if "padding_idx" not in self.case.options or self.case.workload.call:  # a recording has its own
            return indices
        padding = seeded.uniform(len(indices), "padding") < PADDING_SHARE
        return np.where(padding, int(self.case.options["padding_idx"]), indices)

    def restorer(self, indices: np.ndarray) -> Callable[[], object] | None:
        """Without it, max_norm would find nothing left to rescale after its first call."""
        if "max_norm" not in self.case.options:
            return None
        table, rows = self.table.detach(), torch.from_numpy(np.unique(indices)).to(self.device)
        saved = table[rows]
        return lambda: table.index_copy_(0, rows, saved)


def stock_options(case: Case) -> dict[str, Option]:
    """The options that stock takes as they are."""
    names = ("mode", "padding_idx", "scale_grad_by_freq", "max_norm", "norm_type")
    return {name: case.options[name] for name in names if name in case.options}


def is_sparse(case: Case) -> bool:
    return "sparse" in case.options


def is_dense(case: Case) -> bool:
    return "sparse" not in case.options


def lookup_traffic(inputs: Inputs, indices: int, touched: int, output: int, table: int) -> tuple[int, int]:
    """Bytes read and written, given the bytes of the indices, of the table's used part, and so on."""
    forward, backward = (indices + touched, output), (indices + output, table)
    if inputs.case.phase == "step":
        return forward[0] + backward[0], forward[1] + backward[1]
    if "max_norm" in inputs.case.options:
        return forward[0], output + touched
    return backward if inputs.case.phase == "backward" else forward
