"""The remedies that apply to a model. Each is the lines that a user would paste, and runs as those lines."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

import embedlab
from suites.catalog.ops import stock
from suites.diagnosis.shares import Watched
from suites.results import diagnoses

_TABLES = (nn.Embedding, nn.EmbeddingBag)
_ROW_WISE = ("SGD", "Adagrad", "SparseAdam")


@dataclass(frozen=True)
class Remedy:
    name: str
    lines: tuple[str, ...] = ()  # they change `model` and `optimizer` in place
    switch: tuple[str, ...] = ()  # lines that set the whole process, which `context` stands for
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    changes: str | None = None  # how it alters the mathematics
    excuse: str | None = None  # why it does not apply

    @property
    def code(self) -> str:
        text = "\n".join([*self.switch, *self.lines])
        imports = [f"import {package}" for package in ("torch", "embedlab") if f"{package}." in text]
        return "\n".join([*imports, text])

    def apply(self, model: nn.Module, optimizer: Any) -> None:
        names = {"model": model, "optimizer": optimizer, "torch": torch, "embedlab": embedlab}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "embedlab.convert left")  # enable() reaches those
            exec("\n".join(self.lines), names)


AS_WRITTEN = Remedy(diagnoses.AS_WRITTEN)
_DETERMINISTIC = Remedy(
    "torch's deterministic flag",
    switch=(
        "torch.use_deterministic_algorithms(True)",
        "torch.utils.deterministic.fill_uninitialized_memory = False",
    ),
    context=stock.deterministic,
)
_ENABLE = Remedy("embedlab.enable()", switch=("embedlab.enable()",), context=embedlab.enabled)


def remedies(model: nn.Module, optimizer: Any, watched: Watched) -> Iterator[Remedy]:
    """The smallest changes come first."""
    modules = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, _TABLES) and module.weight in watched.tables
    }
    convertible = {name: m for name, m in modules.items() if type(m) in _TABLES or _is_ours(m)}
    unreached = watched.on_stock - {watched.tables[module.weight].site for module in convertible.values()}
    enabled = "it is already on" if embedlab.takeover.depth() else None

    def with_enable(remedy: Remedy) -> Remedy:
        if remedy.excuse or enabled or not unreached:
            return remedy
        return replace(remedy, switch=_ENABLE.switch, context=_ENABLE.context)

    yield replace(
        _DETERMINISTIC, excuse="it is already on" if torch.are_deterministic_algorithms_enabled() else None
    )
    yield replace(
        _ENABLE, excuse=enabled or (None if watched.on_stock else "no lookup runs on stock's kernels")
    )
    yield with_enable(_accumulation(convertible, watched))
    yield _sparse(model, optimizer, modules, watched, ours=False)
    yield with_enable(_sparse(model, optimizer, modules, watched, ours=True))


def _is_ours(module: nn.Module) -> bool:
    return isinstance(module, embedlab.Embedding | embedlab.EmbeddingBag)


def _accumulation(modules: dict[str, Any], watched: Watched) -> Remedy:
    remedy = Remedy("accumulate=True", (_convert(modules, accumulate=True),))
    gaining = [m for m in modules.values() if not m.sparse and watched.tables[m.weight].accumulates]
    if not gaining:
        return replace(remedy, excuse="no table's dense gradient is accumulated over micro-batches")
    return replace(
        remedy, excuse="it is already on" if all(getattr(m, "accumulate", 0) for m in gaining) else None
    )


def _convert(modules: dict[str, Any], **options: object) -> str:
    """`convert` sets every option, so it repeats those that the model already has."""
    usual = {"algorithm": "sorted", "coalesce": False, "accumulate": False, "inplace": True}
    kept = {
        n: getattr(m, n) for m in modules.values() for n in usual if _is_ours(m) and getattr(m, n) != usual[n]
    }
    kept.pop("algorithm", None)  # the remedies need the sorted one
    return f"embedlab.convert(model, {', '.join(f'{k}={v!r}' for k, v in (kept | options).items())})"


def _sparse(
    model: nn.Module, optimizer: Any, modules: dict[str, Any], watched: Watched, ours: bool
) -> Remedy:
    remedy = Remedy("coalesced gradients with embedlab.optim" if ours else "torch's sparse gradients")
    able = {
        name: module
        for name, module in modules.items()
        if not (
            watched.tables[module.weight].tied
            or module.scale_grad_by_freq
            or getattr(module, "mode", "") == "max"
        )
    }
    if not able:
        why = "each table is tied to another use, takes a maximum or scales by frequency"
        return replace(
            remedy, excuse=why if modules else "the model trains no nn.Embedding or nn.EmbeddingBag"
        )
    if not isinstance(optimizer, torch.optim.Optimizer):
        return replace(remedy, excuse="build() returns no single torch optimizer to change")
    weights = {module.weight for module in able.values()}
    groups = [n for n, group in enumerate(optimizer.param_groups) if weights.intersection(group["params"])]
    if not groups:
        return replace(remedy, excuse="the optimizer holds none of the tables")
    dense = any(not module.sparse for module in able.values())
    if not dense and (not ours or type(optimizer).__module__ == embedlab.optim.__name__):
        return replace(remedy, excuse="it is already on")

    kind = (
        type(optimizer).__name__ if type(optimizer).__module__.startswith(("torch.optim", "embedlab")) else ""
    )
    unfit = [
        option
        for option in ("weight_decay", "momentum", "fused")
        if any(optimizer.param_groups[number].get(option) for number in groups)
    ]
    if kind in _ROW_WISE and not unfit:
        lines = _marking(model, able) if dense else []
        update, changes = ["embedlab.optim.convert(optimizer)"] if ours else [], None
    elif kind in ("SGD", "Adagrad", "Adam", "AdamW"):
        held = set(optimizer.param_groups[groups[0]]["params"])
        lines = _marking(model, {name: module for name, module in able.items() if module.weight in held})
        update, changes = (
            _second_optimizer(optimizer, kind, groups[0], "embedlab" if ours else "torch"),
            _changes(kind, unfit),
        )
    else:
        return replace(remedy, excuse=f"{type(optimizer).__name__} has no sparse counterpart")
    converting = [_convert(modules, coalesce=True)] if ours else []
    return replace(remedy, lines=(*lines, *converting, *update), changes=changes)


def _marking(model: nn.Module, chosen: dict[str, Any]) -> list[str]:
    if len(chosen) > 2 and len(chosen) == sum(isinstance(module, _TABLES) for module in model.modules()):
        listing = "[m for m in model.modules() if isinstance(m, (torch.nn.Embedding, torch.nn.EmbeddingBag))]"
    else:
        listing = f"[model.get_submodule(name) for name in {list(chosen)!r}]"
    off = ["    table.accumulate = False"] * any(
        getattr(module, "accumulate", 0) for module in chosen.values()
    )
    return [f"tables = {listing}", "for table in tables:", "    table.sparse = True", *off]


def _second_optimizer(optimizer: torch.optim.Optimizer, kind: str, number: int, package: str) -> list[str]:
    """It takes the tables over, and steps whenever the user's own does, at that one's learning rate."""
    group, kind = optimizer.param_groups[number], "SparseAdam" if kind.startswith("Adam") else kind
    names = {
        "SGD": (),
        "Adagrad": ("lr_decay", "initial_accumulator_value", "eps"),
        "SparseAdam": ("betas", "eps"),
    }
    settings = "".join(f", {name}={group[name]!r}" for name in (*names[kind], "maximize") if group.get(name))
    return [
        f"group, weights = optimizer.param_groups[{number}], dict.fromkeys(table.weight for table in tables)",
        'group["params"] = [p for p in group["params"] if p not in weights]',
        f"for_tables = {package}.optim.{kind}(list(weights){settings})",
        "def step_tables(*_):",
        '    for_tables.param_groups[0]["lr"] = group["lr"]',
        "    for_tables.step()",
        "    for_tables.zero_grad()",
        "optimizer.register_step_post_hook(step_tables)",
    ]


def _changes(kind: str, unfit: list[str]) -> str | None:
    lost = [option.replace("_", " ") for option in unfit if option != "fused"]
    facts = [f"the tables lose their {' and '.join(lost)}"] if lost else []
    if kind.startswith("Adam"):
        facts.insert(
            0, f"the tables go from {kind} to SparseAdam, which moves only the rows that a step looks up"
        )
    return ", and ".join(facts) or None
