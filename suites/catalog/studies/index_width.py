"""What do int32 indices and offsets save?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.ops.embedding import Embedding, index_add
from suites.catalog.ops.embedding_bag import EmbeddingBag
from suites.catalog.ops.gather import Gather
from suites.catalog.ops.ours import op
from suites.catalog.problem import Call, Expected, Inputs
from suites.catalog.registry import Skipped, Suite, implementation, suite
from suites.catalog.studies.study import Study
from suites.inputs import seeded, workloads
from suites.model.cases import INDEX_DTYPES, Case, Option, Request

# Whose inputs and reference each op borrows. index_select is an embedding, and index_add its transpose.
_BORROWED: dict[str, Suite] = {
    "embedding": Embedding(),
    "embedding_bag": EmbeddingBag(),
    "gather": Gather(),
    "index_select": Embedding(),
    "index_add": Embedding(),
}
_OPTIONS: dict[str, dict[str, Option]] = {"embedding_bag": {"mode": "sum"}, "gather": {"layout": "dim1"}}
_OURS = ("embedding", "embedding_bag", "gather")


@suite("index_width")
class IndexWidth(Study):
    def cases(self, request: Request) -> Iterator[Case]:
        # Narrow rows, where the indices are a large share of the bytes.
        load = request.workload or (workloads.SMALL if request.preset == "smoke" else workloads.NARROW)
        if max(load.rows, load.lookups) >= 2**31:
            return
        square = workloads.SMALL_GATHER if request.preset == "smoke" else workloads.SQUARE
        for name, phase, width in product(_BORROWED, ("forward", "backward"), INDEX_DTYPES):
            own, options = load, {"op": name, **_OPTIONS.get(name, {})}
            if name == "gather" and request.workload:
                options["layout"] = "rows" if load.trace else "dim0"
            elif name == "gather":
                own = square
            yield Case(self.name, own, phase, index_dtype=width, options=options)
        for kind, width in product(("pinned", "pageable"), INDEX_DTYPES):
            options = {"op": "copy", "copy_kind": kind}
            yield Case(self.name, load, "forward", index_dtype=width, options=options)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        name = str(case.options["op"])
        for inputs in _copy_inputs(case, device) if name == "copy" else _op_inputs(name, case, device):
            indices = [a for a in inputs.args if isinstance(a, Tensor) and not a.is_floating_point()]
            size = sum(tensor.untyped_storage().nbytes() for tensor in indices)  # an expanded one counts once
            yield replace(inputs, columns=inputs.columns | {"index_bytes": size})

    def reference(self, inputs: Inputs) -> Sequence[Expected]:
        name = str(inputs.case.options["op"])
        if name == "copy":
            return [Expected(tensor) for tensor in inputs.args[1:]]
        if name == "index_add":
            indices, source, table = inputs.args
            case = replace(inputs.case, phase="backward" if inputs.case.phase == "forward" else "forward")
            inputs = Inputs(case, (indices, table), wrt=(table,), upstream=source)
        return _BORROWED[name].reference(inputs)

    def lookups(self, case: Case) -> int:
        return _BORROWED.get(str(case.options["op"]), _BORROWED["embedding"]).lookups(case)

    def footprint(self, case: Case) -> int:
        borrowed = _BORROWED.get(str(case.options["op"]))
        return borrowed.footprint(case) if borrowed else 64 * case.workload.lookups

    def host_footprint(self, case: Case) -> int:
        borrowed = _BORROWED.get(str(case.options["op"]))
        return borrowed.host_footprint(case) if borrowed else 40 * case.workload.lookups


def _op_inputs(name: str, case: Case, device: torch.device) -> Iterator[Inputs]:
    if name != "index_add":
        yield from _BORROWED[name].inputs(case, device)
        return
    for inputs in _BORROWED[name].inputs(replace(case, phase="backward"), device):
        (indices, table), source = inputs.args, inputs.upstream
        assert source is not None
        yield Inputs(case, (indices, source, table), wrt=(source,), upstream=table, columns=inputs.columns)


def _copy_inputs(case: Case, device: torch.device) -> Iterator[Inputs]:
    """A batch of bags on the host, as a data loader hands it over. The host stages a pageable one."""
    pinned = case.options["copy_kind"] == "pinned" and device.type == "cuda"
    for batch in seeded.lookups(case.workload):
        assert batch.offsets is not None
        tensors = [seeded.index_tensor(a, case.index_dtype, "cpu") for a in (batch.indices, batch.offsets)]
        tensors = [tensor.pin_memory() if pinned else tensor for tensor in tensors]
        columns = seeded.skew_columns(batch.indices) | {"bags": len(batch.offsets)}
        yield Inputs(case, (str(device), *tensors), columns=columns, wall_clock=True)


def _copy(device: str, *tensors: Tensor) -> tuple[Tensor, ...]:
    if device == "cpu":
        raise Skipped("a host-to-device copy needs a GPU")
    return tuple(tensor.to(device, non_blocking=True) for tensor in tensors)


def _add_into_zeros(indices: Tensor, source: Tensor, table: Tensor) -> Tensor:
    return torch.zeros_like(table).index_add_(0, indices, source)


_STOCK: dict[str, Callable] = {
    "embedding": functional.embedding,
    "embedding_bag": functional.embedding_bag,
    "gather": torch.gather,
    "index_select": index_add,  # named for its backward
    "index_add": _add_into_zeros,
    "copy": _copy,
}


@implementation("torch", "index_width", setup=True)
def stock(inputs: Inputs) -> Call:
    return Call(partial(_STOCK[str(inputs.case.options["op"])], *inputs.args, **inputs.kwargs))


@implementation(
    "embedlab",
    "index_width",
    when=lambda case: case.options["op"] in _OURS,
    setup=True,
    strict=True,
    origin="ours",
)
def ours(inputs: Inputs) -> Call:
    return Call(partial(op(str(inputs.case.options["op"])), *inputs.args, **inputs.kwargs))
