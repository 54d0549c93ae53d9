"""`index_add(input, 0, index, source)`, out of place, so that every contender also copies the input."""

import torch
from torch import Tensor

from suites.catalog.ops import ours, stock
from suites.catalog.ops.slices import AddSuite
from suites.catalog.registry import suite
from suites.model.cases import Case


@suite("index_add")
class IndexAdd(AddSuite):
    pass


stock.register_dense("index_add", torch.index_add, IndexAdd.summing)


def _is_plain_rows(case: Case) -> bool:
    return "alpha" not in case.options and not (case.workload.call and case.workload.call.dim)


@stock.indexing("index_add", "input.index_put((index,), source, accumulate=True)", when=_is_plain_rows)
def indexing(table: Tensor, _: int, index: Tensor, source: Tensor) -> Tensor:
    return table.index_put((index,), source, accumulate=True)


ours.register_both_ways("index_add", torch.index_add)
