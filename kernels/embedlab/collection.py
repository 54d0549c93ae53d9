"""Many tables of one width, stacked into one and looked up in one call."""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from embedlab import functional
from embedlab._calls import call
from embedlab.modules import EmbeddingBag

_OPTIONS = "mode", "sparse", "algorithm", "coalesce", "accumulate"
_PER_TABLE = {"padding_idx": None, "max_norm": None, "scale_grad_by_freq": False}  # and their defaults


class EmbeddingBagCollection(EmbeddingBag):
    """One bag for each of several tables, with the bits of separate `EmbeddingBag`s.

    `rows` lists the tables' heights, `dim` is their width, and the other arguments are `EmbeddingBag`'s.
    `weight` holds the tables one after the other, and `starts` each one's first row. It is an `EmbeddingBag`
    because DDP expects a sparse gradient from no other kind of module.
    """

    starts: Tensor

    def __init__(
        self,
        rows: Sequence[int],
        dim: int,
        mode: str = "mean",
        sparse: bool = False,
        *,
        algorithm: str = "sorted",
        coalesce: bool = False,
        accumulate: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        if not isinstance(rows, Iterable):
            raise TypeError(f"argument 'rows' must list the tables' sizes, not be {type(rows).__name__}")
        sizes, dim = tuple(map(operator.index, rows)), operator.index(dim)
        if not sizes or min(*sizes, dim) < 0:
            raise ValueError(
                f"rows must list one or more tables, and no size may be negative: {sizes} x {dim}"
            )
        if mode not in ("sum", "mean", "max") or (mode == "max" and sparse):
            raise ValueError(f"mode has to be sum, mean or, without sparse, max; not {mode!r}")
        extras = {"algorithm": algorithm, "coalesce": coalesce, "accumulate": accumulate}
        super().__init__(
            sum(sizes), dim, mode=mode, sparse=sparse, _weight=_weight, device=device, dtype=dtype, **extras
        )
        self.rows = sizes
        self.register_buffer("starts", self._starts())

    def forward(  # type: ignore[override]
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """`indices` come table after table, and `offsets` has tables x batch + 1 values, as in FBGEMM.

        The result is batch x (tables x dim).
        """
        rows, starts, weights = call(
            "stack_bags", (self.weight, self.starts, indices, offsets, per_sample_weights, self.mode)
        )
        options = {name: getattr(self, name) for name in _OPTIONS}
        pooled = functional.embedding_bag(rows, self.weight, starts, per_sample_weights=weights, **options)
        return pooled.view(starts.size(0) // len(self.rows), len(self.rows) * self.embedding_dim)

    @classmethod
    def from_bags(cls, bags: Iterable[nn.EmbeddingBag], **options: Any) -> Self:
        """A copy of their tables, with their mode and sparsity unless `options` give others."""
        bags = list(bags)
        if not bags:
            raise ValueError("from_bags needs at least one bag")
        for number, bag in enumerate(bags):
            if not isinstance(bag, nn.EmbeddingBag) or isinstance(bag, EmbeddingBagCollection):
                raise TypeError(f"bag {number} must be torch.nn.EmbeddingBag, not {type(bag).__name__}")
            if extra := [name for name, unset in _PER_TABLE.items() if getattr(bag, name) != unset]:
                raise ValueError(f"bag {number} has {extra[0]}, which a collection does not take")
            for (name, first), own in zip(_traits(bags[0]).items(), _traits(bag).values(), strict=True):
                if own != first and name not in options.keys() & {"mode", "sparse"}:
                    raise ValueError(f"bag {number} has {name} {own}, but bag 0 has {first}")
        if len({id(bag.weight) for bag in bags}) < len(bags):
            raise ValueError("two of the bags share their table, which a collection would untie")
        weight = torch.cat([bag.weight.detach() for bag in bags])
        weight = weight.to(options.get("device"), options.get("dtype"))
        options = {"mode": bags[0].mode, "sparse": bags[0].sparse, **options}
        collection = cls([len(bag.weight) for bag in bags], weight.size(1), _weight=weight, **options)
        return collection.requires_grad_(bags[0].weight.requires_grad)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Self:
        raise TypeError("a collection is built from its tables with EmbeddingBagCollection.from_bags(bags)")

    def to_bags(self) -> list[nn.EmbeddingBag]:
        """A copy of each table, in stock's module."""
        options: dict[str, Any] = {
            "freeze": not self.weight.requires_grad,
            "mode": self.mode,
            "sparse": self.sparse,
        }
        return [nn.EmbeddingBag.from_pretrained(table.detach().clone(), **options) for table in self.tables()]

    def tables(self) -> tuple[Tensor, ...]:
        """Each table, as a view of `weight`."""
        return self.weight.split(self.rows)

    def extra_repr(self) -> str:
        return f"{list(self.rows)}, {super().extra_repr().partition(', ')[2]}"

    def _starts(self) -> Tensor:
        return torch.tensor([0, *accumulate(self.rows)], device=self.weight.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.starts
        super()._apply(fn, recurse)
        if self.starts is not before:  # else a captured CUDA graph may hold its address
            self.starts = self._starts()  # which `to_empty` would leave as rubbish
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Tables of other sizes can add up to as many rows, and stock would load them.
        saved = state_dict.get(f"{prefix}starts")
        if isinstance(saved, Tensor) and not saved.is_meta:
            sizes = tuple(stop - start for start, stop in pairwise(saved.tolist()))
            if sizes != self.rows:
                errors = args[-1]
                errors.append(
                    f"{prefix}weight holds tables of {sizes} rows, but this model's have {self.rows}"
                )
                return
        super()._load_from_state_dict(state_dict, prefix, *args)
        if self.starts.device != self.weight.device:  # a weight that was assigned alone
            self.starts = self._starts()


def _traits(bag: nn.EmbeddingBag) -> dict[str, object]:
    """What the tables of a collection have in common."""
    of_weight = {name: getattr(bag.weight, name) for name in ("dtype", "device", "requires_grad")}
    return {"width": bag.weight.size(1), "mode": bag.mode, "sparse": bag.sparse, **of_weight}
