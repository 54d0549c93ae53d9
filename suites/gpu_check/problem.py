"""A case's inputs on one device, and its calls. Every device gets the same inputs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import embedlab
from suites.engine import bits
from suites.gpu_check.cases import Case
from suites.gpu_check.ledger import Wrong
from suites.inputs import seeded

_WRITES = ("index_add", "index_reduce", "index_copy", "scatter_add", "scatter_reduce", "scatter")


class Problem:
    """`results` changes no input, so it can be repeated. Another seed changes only `index`."""

    def __init__(self, case: Case, device: str, index_dtype: str = "int64", seed: int = 0) -> None:
        self.case, self.device, self.options = case, device, dict(case.options)
        self._axis = int(case.op.endswith("1"))
        self._drawn: dict[tuple[object, ...], Tensor] = {}
        self.index = seeded.index_tensor(self._draw_index(f"index {seed}"), index_dtype, device)
        self.table = self._values("table", case.rows, case.dim).requires_grad_()
        if case.op == "ragged":  # the last bag holds half of the entries
            cuts = np.sort(seeded.uniform(case.lookups // 64, "bags") * (case.lookups // 2)).astype(np.int64)
            self.options["offsets"] = seeded.index_tensor(cuts - cuts[0], index_dtype, device)
        if "per_sample_weights" in case.options:
            self.options["per_sample_weights"] = self._values("weights", *self.index.shape).requires_grad_()
        if case.op == "collection":  # of three tables, in bags of 8
            weights, quarter = self.options.pop("per_sample_weights", None), case.rows // 4
            sizes = [quarter, case.rows - 2 * quarter, quarter]
            self._bags = embedlab.EmbeddingBagCollection(sizes, case.dim, _weight=self.table, **self.options)
            offsets = seeded.index_tensor(np.arange(0, case.lookups + 1, 8), index_dtype, device)
            self.table, self.options = self._bags.weight, {"offsets": offsets, "per_sample_weights": weights}

    def digest(self) -> str:
        return bits.digest(self.results())

    def results(self) -> list[Tensor]:
        """The output and the gradients, and any table that the call writes to."""
        if not self.case.enabled:
            return self._results()
        embedlab.coverage(reset=True)
        with embedlab.enabled():
            results = self._results()
        served = embedlab.coverage()
        if not served or any(calls.stock for calls in served.values()):
            raise Wrong(f"under enable(), not every call ran on our kernels: {served}")
        return results

    def _results(self) -> list[Tensor]:
        if self.case.op in ("step", "update", "accumulate", "aggregate"):
            return getattr(self, f"_{self.case.op}")()
        if self.case.op[:-1] in _WRITES:
            shape = list(self.table.shape)
            shape[self._axis] = self.case.lookups
            terms = self._values("terms", *shape).requires_grad_()
            if "in_place" in self.options:
                return [self._add(self.table.detach().clone(), terms.detach())]
            return self._with_gradients(self._add(self.table, terms), terms)
        table = self._copy() if "max_norm" in self.options else self.table
        results = self._with_gradients(self._lookup(table), table, self.options.get("per_sample_weights"))
        return results if table is self.table else [*results, table.detach()]

    def _lookup(self, table: Tensor) -> Tensor:
        op, index = self.case.op, self.index
        rows: Any = torch.nn.functional if self.case.enabled else embedlab
        elements: Any = torch if self.case.enabled else embedlab
        if op == "embedding":
            return rows.embedding(index, table, **self.options)
        if op in ("bags", "ragged"):
            return rows.embedding_bag(index, table, **self.options)
        if op == "collection":
            return self._bags(index, **self.options)
        if op == "index_select":
            return elements.index_select(table, 0, index)
        if op == "pairs":
            return table[index, index % self.case.dim]
        if op == "take":
            return table.take(index.long())
        if op.startswith("subscript"):
            return table[:, index] if self._axis else table[index]
        index = index[:, None].expand(-1, self.case.dim) if op == "expanded" else index
        return elements.gather(table, self._axis, index, **self.options)

    def _add(self, table: Tensor, terms: Tensor) -> Tensor:
        add = getattr(torch if self.case.enabled else embedlab, self.case.op[:-1])
        options = {"out": table} if "in_place" in self.options else self.options
        index = self.index.long() if self.case.op.startswith("index_copy") else self.index
        return add(table, self._axis, index, terms, **options)

    def _aggregate(self) -> list[Tensor]:
        weights = self._values("weights", self.case.lookups, self.options["heads"]).requires_grad_()
        output = embedlab.aggregate(
            self.table, self.index.flip(0), self.index, weights, reduce=self.options["reduce"]
        )
        return self._with_gradients(output, self.table, weights)

    def _accumulate(self) -> list[Tensor]:
        table = self._copy()
        table.grad = self._values("gradient", *table.shape).clone()
        output = embedlab.embedding(self.index, table, accumulate=True)
        output.backward(self._values("upstream", *output.shape))
        return [table.grad]

    def _step(self) -> list[Tensor]:
        """Two steps, so that the second reads the optimizer's state."""
        table, coalesce = self._copy(), "coalesce" in self.options
        optimizer = getattr(embedlab.optim, self.options["optimizer"])([table], lr=0.125)
        for _ in range(2):
            output = embedlab.embedding(self.index, table, sparse=True, coalesce=coalesce)
            table.grad = self._with_gradients(output, table)[1]
            optimizer.step()
        return [table.detach(), *(value for name, value in optimizer.state[table].items() if name != "step")]

    def _update(self) -> list[Tensor]:
        """An optimizer's kernel alone. A graph can capture it, whereas a whole step synchronises."""
        options = dict(self.options)
        shape = self.table.shape[: 1 if options.pop("row_wise", False) else 2]
        states = [self._values(f"state {n}", *shape).abs() for n in range(options.pop("states"))]
        wide = torch.promote_types(self.table.dtype, torch.float32)
        arrays = [self.table.detach().clone(), *(state.to(wide) for state in states)]
        gradient = self._values("gradient", self.case.lookups, self.case.dim)
        embedlab.load(self.table.device.type)
        torch.ops.embedlab.update_(arrays, self.index, gradient, 0.125, 1e-3, 0.9, 0.99, False, **options)
        return arrays

    def _with_gradients(self, output: Tensor, *inputs: Tensor | None) -> list[Tensor]:
        wrt, upstream = [each for each in inputs if each is not None], self._values("upstream", *output.shape)
        return [output.detach(), *torch.autograd.grad(output, wrt, upstream)]

    def _copy(self) -> Tensor:
        return self.table.detach().clone().requires_grad_()

    def _draw_index(self, seed: str) -> np.ndarray:
        case = self.case
        if case.op == "update":  # distinct rows, ascending
            return np.sort(np.argsort(seeded.bits(case.rows, seed))[: case.lookups])
        shape: tuple[int, ...] = (case.lookups // 32, 32) if case.op == "bags" else (case.lookups,)
        if case.op.startswith(("gather", "scatter")):
            shape = (case.rows, case.lookups) if self._axis else (case.lookups, case.dim)
        bound = case.dim if self._axis else case.rows // 4 if case.op == "collection" else case.rows
        draws = seeded.uniform(math.prod(shape), seed).reshape(shape) ** (8 if case.skewed else 1)
        return (draws * bound).astype(np.int64)

    def _values(self, name: str, *shape: int) -> Tensor:
        """Drawn once, since a copy from the host would synchronise."""
        if (name, shape) not in self._drawn:
            values = seeded.values(shape, self.case.dtype, self.device, name)
            # Mostly 0, else 1 or -1, so that an atomic sum is exact in any order.
            self._drawn[name, shape] = (1.5 * values).trunc() if self.case.atomic else values
        return self._drawn[name, shape]
