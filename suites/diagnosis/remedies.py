"""The remedies that apply to a model. Each is the lines that a user would paste, and runs as those lines.

Every remedy keeps the step's mathematics, and leaves each parameter in the optimizer that holds it. A second
optimizer would be hidden from GradScaler, clipping, schedulers and checkpoints.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

import embedlab
from embedlab._sparse_tables import obstacles
from suites.catalog.ops import stock
from suites.diagnosis.shares import Watched
from suites.results import diagnoses, words

TABLES = (nn.Embedding, nn.EmbeddingBag)
_ROW_WISE = ("SGD", "Adagrad", "SparseAdam")  # a row with no gradient stays as it is
_OURS = (*_ROW_WISE, "Adam", "AdamW", "RowWiseAdagrad")
_NO_KERNEL = {
    option: f"our Adam takes no sparse gradient with {option}" for option in ("amsgrad", "capturable")
} | {"lazy": "a lazy optimizer computes something else from a sparse gradient"}
# For stock's optimizers.
_NEED_DENSE = {
    "momentum": "momentum moves rows that a step did not look up",
    "weight_decay": "weight decay moves rows that a step did not look up",
    "fused": "a fused optimizer takes no sparse gradient",
}


@dataclass(frozen=True)
class Remedy:
    name: str
    lines: tuple[str, ...] = ()  # they change `model` and `optimizer` in place
    switch: tuple[str, ...] = ()  # lines that set the whole process, which `context` stands for
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    excuse: str | None = None  # why it does not apply
    compiles: bool = False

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
    diagnoses.FLAG,
    switch=(
        "torch.use_deterministic_algorithms(True)",
        "torch.utils.deterministic.fill_uninitialized_memory = False",
    ),
    context=stock.deterministic,
)
_FUSED = Remedy(
    "torch's fused optimizer",
    ("for group in optimizer.param_groups:", "    group.update(fused=True, foreach=None)"),
)
ENABLE = Remedy(diagnoses.ENABLE, switch=("embedlab.enable()",), context=embedlab.enabled)
# Inductor's own random numbers would give dropout other masks than the step as written has.
COMPILE = Remedy("torch.compile", ('model.compile(options={"fallback_random": True})',), compiles=True)
COMPILE_ENABLED = replace(
    COMPILE, name=f"{COMPILE.name} and {ENABLE.name}", switch=ENABLE.switch, context=ENABLE.context
)


def remedies(model: nn.Module, optimizer: Any, watched: Watched) -> Iterator[Remedy]:
    """The smallest changes come first."""
    modules = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, TABLES) and module.weight in watched.tables
    }
    convertible = {name: m for name, m in modules.items() if type(m) in TABLES or _is_ours(m)}
    unreached = watched.on_stock - {watched.tables[module.weight].site for module in convertible.values()}
    enabled = "it is already on" if embedlab.takeover.depth() else None

    def with_enable(remedy: Remedy) -> Remedy:
        if remedy.excuse or enabled or not unreached:
            return remedy
        return replace(
            remedy, name=f"{remedy.name} and {ENABLE.name}", switch=ENABLE.switch, context=ENABLE.context
        )

    yield replace(
        _DETERMINISTIC, excuse="it is already on" if torch.are_deterministic_algorithms_enabled() else None
    )
    if type(optimizer) in (torch.optim.Adam, torch.optim.AdamW):  # whose dense step is mostly the tables'
        yield replace(
            _FUSED, excuse="it is already on" if all(g["fused"] for g in optimizer.param_groups) else None
        )
    yield replace(
        ENABLE, excuse=enabled or (None if watched.on_stock else "no lookup runs on stock's kernels")
    )
    yield with_enable(_accumulation(convertible, watched))
    yield _sparse(model, optimizer, modules, watched, ours=False)
    yield with_enable(_sparse(model, optimizer, modules, watched, ours=True))
    yield replace(
        COMPILE if enabled else COMPILE_ENABLED,
        excuse=None
        if watched.calls_model
        else "the step calls the model's parts, and never the model itself",
    )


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
    if any(_is_ours(module) and module.algorithm != "sorted" for module in modules.values()):
        options["algorithm"] = "sorted"  # the remedies need it
    return f"embedlab.convert(model, {', '.join(f'{k}={v!r}' for k, v in options.items())})"


def _sparse(
    model: nn.Module, optimizer: Any, modules: dict[str, Any], watched: Watched, ours: bool
) -> Remedy:
    remedy = Remedy("coalesced gradients with embedlab.optim" if ours else "torch's sparse gradients")
    if not modules:
        return replace(remedy, excuse="the model trains no nn.Embedding or nn.EmbeddingBag")
    if not isinstance(optimizer, torch.optim.Optimizer):
        return replace(remedy, excuse="the training has no single torch optimizer to change")
    kind = type(optimizer).__name__
    known = _OURS if ours else _ROW_WISE
    if kind not in known or not type(optimizer).__module__.startswith(("torch.optim", "embedlab")):
        whose = "ours" if ours else "torch's"
        return replace(remedy, excuse=f"no optimizer of {whose} gives {kind}'s results from sparse gradients")
    reasons = {name: _obstacle(module, optimizer, watched, ours) for name, module in modules.items()}
    able = {name: module for name, module in modules.items() if not reasons[name]}
    if not able:
        return replace(remedy, excuse=words.listing(dict.fromkeys(filter(None, reasons.values()))))
    dense = any(not module.sparse for module in able.values())
    if not dense and (not ours or type(optimizer).__module__ == embedlab.optim.__name__):
        return replace(remedy, excuse="it is already on")
    if ours and _converts_exactly(model, able):
        return replace(
            remedy, lines=("embedlab.convert(model, sparse=True)", "embedlab.optim.convert(optimizer)")
        )
    lines = _marking(model, able) if dense else []
    if ours:
        lines += [_convert(modules, coalesce=True), "embedlab.optim.convert(optimizer)"]
    return replace(remedy, lines=tuple(lines))


def _converts_exactly(model: nn.Module, chosen: dict[str, Any]) -> bool:
    """Whether `convert(model, sparse=True)` makes these tables sparse, and no others."""
    tables = {name: module for name, module in model.named_modules() if isinstance(module, TABLES)}
    if not all(_is_ours(m) or (type(m) in TABLES and "forward" not in vars(m)) for m in tables.values()):
        return False
    return tables.keys() == chosen.keys() and not obstacles(model, tables, sparse=True)


def _obstacle(module: Any, optimizer: torch.optim.Optimizer, watched: Watched, ours: bool) -> str | None:
    """Why this table's gradient must stay as it is."""
    if watched.tables[module.weight].tied:
        return "a table that is tied to another use has a dense gradient"
    if module.scale_grad_by_freq or getattr(module, "mode", "") == "max":
        return "a table that takes a maximum or scales by frequency has a dense gradient"
    group = next((g for g in optimizer.param_groups if module.weight in set(g["params"])), None)
    if group is None:
        return "a table is not in the optimizer"
    if isinstance(optimizer, torch.optim.SGD) and module.weight.element_size() < 4 and not ours:
        return "stock's SGD would round a 16-bit row once for each time that it is looked up"
    if ours and module.sparse:
        return None
    refused = _NO_KERNEL if ours else _NEED_DENSE
    return next((reason for option, reason in refused.items() if group.get(option)), None)


def _marking(model: nn.Module, chosen: dict[str, Any]) -> list[str]:
    if len(chosen) > 2 and len(chosen) == sum(isinstance(module, TABLES) for module in model.modules()):
        listing = "[m for m in model.modules() if isinstance(m, (torch.nn.Embedding, torch.nn.EmbeddingBag))]"
    else:
        listing = f"[model.get_submodule(name) for name in {list(chosen)!r}]"
    off = ["    table.accumulate = False"] * any(
        getattr(module, "accumulate", 0) for module in chosen.values()
    )
    return [f"tables = {listing}", "for table in tables:", "    table.sparse = True", *off]
