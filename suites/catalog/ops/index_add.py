"""`index_add(input, 0, index, source)`, out of place, so that every contender also copies the input."""

import torch
from torch import Tensor

from suites.catalog.ops import ours, stock
from suites.catalog.ops.slices import AddSuite
from suites.catalog.registry import suite


@suite("index_add")
class IndexAdd(AddSuite):
    pass


stock.register_dense("index_add", torch.index_add, IndexAdd.summing)


@stock.indexing("index_add", "input.index_put((index,), source, accumulate=True)")
def indexing(table: Tensor, _: int, index: Tensor, source: Tensor) -> Tensor:
    return table.index_put((index,), source, accumulate=True)


ours.register_both_ways("index_add", torch.index_add)
