"""Stock's and our entries in the `training_step` study, each as its users would write it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from suites.catalog.ops import ours
from suites.catalog.registry import Unsupported, implementation
from suites.catalog.studies.training_step import (
    ACCUMULATOR,
    BETAS,
    EPS,
    LEARNING_RATE,
    ROW_WISE,
    SECOND_MOMENT,
    Bags,
    Learner,
    table_after_table,
    train,
)
from suites.model.cases import Case

Lookup = Callable[[], Tensor]
Bind = Callable[[Sequence[Bags]], Lookup]


def _side_by_side(lookups: Sequence[Lookup]) -> Lookup:
    return lookups[0] if len(lookups) == 1 else lambda: torch.cat([lookup() for lookup in lookups], dim=1)


def _modules(case: Case, start: Sequence[Tensor], package: Any, **options: Any) -> tuple[Bind, list[Any]]:
    """One of `package`'s modules for each table."""
    bagged = case.options["op"] == "embedding_bag"
    kind, mode = (package.EmbeddingBag, {"mode": "sum"}) if bagged else (package.Embedding, {})
    modules = [kind.from_pretrained(t.clone(), freeze=False, **mode, **options) for t in start]

    def bind(call: Sequence[Bags]) -> Lookup:
        pairs = zip(modules, call, strict=True)
        return _side_by_side([partial(module, *(bags if bagged else bags[:1])) for module, bags in pairs])

    return bind, modules


def _collections(start: Sequence[Tensor], **options: Any) -> tuple[Bind, list[Any]]:
    """One collection for each width."""
    kind, modules = ours.public("EmbeddingBagCollection"), []
    for _, tables in groupby(start, key=lambda table: table.size(1)):
        bags = [nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="sum") for table in tables]
        modules.append(kind.from_bags(bags, **options))

    def bind(call: Sequence[Bags]) -> Lookup:
        left = iter(call)
        return _side_by_side(
            [partial(module, *table_after_table([next(left) for _ in module.rows])) for module in modules]
        )

    return bind, modules


def _optimizer(name: str, weights: list[Tensor], optim: Any, sparse: bool) -> torch.optim.Optimizer:
    # Stock's fastest dense update on a CPU. On a GPU its default, foreach, is in every supported torch.
    fused = {"fused": True} if not sparse and weights[0].is_cpu else {}
    settings = {"initial_accumulator_value": ACCUMULATOR, "eps": EPS}
    if name == "sgd":
        return optim.SGD(weights, LEARNING_RATE, **fused)
    if name == "adagrad":
        return optim.Adagrad(weights, LEARNING_RATE, **settings, **fused)
    if not hasattr(optim, "RowWiseAdagrad") and optim is not torch.optim:  # an older side of a comparison
        raise Unsupported(f"this embedlab has no {name}")
    if name == "adam":
        return optim.Adam(weights, LEARNING_RATE, BETAS, EPS, **fused)
    return optim.RowWiseAdagrad(weights, LEARNING_RATE, **settings)


def _learner(case: Case, bind: Bind, modules: list[Any], optim: Any, sparse: bool) -> Learner:
    name, weights = str(case.options["optimizer"]), [module.weight for module in modules]
    optimizer = _optimizer(name, weights, optim, sparse)

    def restart() -> None:
        for weight in weights if name == "adam" else ():
            dtype = weight.dtype if optim is torch.optim else torch.promote_types(weight.dtype, torch.float32)
            optimizer.state[weight] = {
                "step": torch.zeros((), device="cpu"),
                "exp_avg": torch.zeros_like(weight, dtype=dtype),
                "exp_avg_sq": torch.full_like(weight, SECOND_MOMENT, dtype=dtype),
            }
        for state in optimizer.state.values():
            if "sum" in state:
                state["sum"].fill_(ACCUMULATOR)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()

    tables = [t.detach() for m in modules for t in (m.tables() if hasattr(m, "tables") else [m.weight])]
    restart()
    return Learner(bind, update, tables, restart)


def _stock(case: Case, start: Sequence[Tensor], sparse: bool) -> Learner:
    return _learner(case, *_modules(case, start, nn, sparse=sparse), torch.optim, sparse)


def _ours(case: Case, start: Sequence[Tensor], sparse: bool) -> Learner:
    optim = ours.public("optim")  # first, for an older side of a comparison to be excused
    options = {"sparse": True, "coalesce": True} if sparse else {"accumulate": True}
    if len(start) > 1:
        bind, modules = _collections(start, **options)
    else:
        bind, modules = _modules(case, start, ours.package(), **options)
    return _learner(
        case, bind, modules, optim if sparse or case.options["optimizer"] == ROW_WISE else torch.optim, sparse
    )


def _enter(name: str, build: Callable[..., Learner], sparse: bool, usage: str, **role: Any) -> None:
    enter = implementation(name, "training_step", setup=True, sparse=sparse, usage=usage, **role)
    enter(partial(train, build=partial(build, sparse=sparse)))


def _only(*optimizers: str) -> Callable[[Case], bool]:
    return lambda case: case.options["optimizer"] in optimizers


# Stock has no row-wise Adagrad, and its SparseAdam computes something other than Adam.
_enter("torch", _stock, False, "torch.nn's modules and torch.optim", when=_only("sgd", "adagrad", "adam"))
_enter("torch-sparse", _stock, True, "sparse=True", family="torch", when=_only("sgd", "adagrad"))
_enter("embedlab", _ours, False, "embedlab.convert(model, accumulate=True)", origin="ours")
_USAGE = "embedlab.convert(model, sparse=True) and embedlab.optim"
_enter(
    "embedlab-sparse", _ours, True, _USAGE, family="embedlab", origin="ours", strict=True, sum_order="fixed"
)
