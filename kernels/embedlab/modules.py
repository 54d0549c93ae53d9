"""Drop-in modules, with `convert`, which turns a model's stock ones into them, and `revert`."""

import inspect
import warnings
from typing import Any, NoReturn, Self, TypeVar

from torch import Tensor, nn

from embedlab import functional
from embedlab._native import WAY_OUT
from embedlab._options import gradient_flags, switch
from embedlab._sparse_tables import obstacles

Model = TypeVar("Model", bound=nn.Module)
_EXTRAS = "algorithm", "coalesce", "accumulate", "inplace"


class _Extras(nn.Module):
    """Adds the keyword-only options to a stock module. They are settings, so state dicts do not change."""

    sparse: bool
    algorithm = "sorted"
    coalesce = False
    accumulate = False
    inplace = True

    def __init__(
        self,
        *args: Any,
        algorithm: str = "sorted",
        coalesce: bool = False,
        accumulate: bool = False,
        inplace: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._configure(algorithm, coalesce, accumulate, inplace)

    @classmethod
    def from_pretrained(
        cls,
        *args: Any,
        algorithm: str = "sorted",
        coalesce: bool = False,
        accumulate: bool = False,
        inplace: bool = True,
        **kwargs: Any,
    ) -> Self:
        module = super().from_pretrained(*args, **kwargs)  # type: ignore[misc]
        module._configure(algorithm, coalesce, accumulate, inplace)
        return module

    def _configure(self, algorithm: str, coalesce: bool, accumulate: bool, inplace: bool) -> None:
        _check_options(self.sparse, algorithm, coalesce, accumulate, inplace)
        self.algorithm, self.coalesce, self.accumulate = algorithm, coalesce, accumulate
        self.inplace = bool(inplace)

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError(f"TorchScript cannot compile embedlab's modules. {WAY_OUT}")

    def extra_repr(self) -> str:
        names = [n for n in _EXTRAS if getattr(self, n) != getattr(_Extras, n)]
        return ", ".join([super().extra_repr(), *(f"{name}={getattr(self, name)!r}" for name in names)])


def _constructor(stock: type[nn.Module]) -> Any:
    """`_Extras.__init__` under its full signature, which tools such as `skip_init` read."""

    def __init__(self: _Extras, *args: Any, **kwargs: Any) -> None:
        _Extras.__init__(self, *args, **kwargs)

    theirs, ours = inspect.signature(stock.__init__), inspect.signature(_Extras.__init__).parameters
    parameters = [*theirs.parameters.values(), *(ours[name] for name in _EXTRAS)]
    __init__.__signature__ = theirs.replace(parameters=parameters)  # type: ignore[attr-defined]
    return __init__


class Embedding(_Extras, nn.Embedding):  # type: ignore[misc]
    """`torch.nn.Embedding` on embedlab's kernels, with the extras of `embedlab.embedding`."""

    __init__ = _constructor(nn.Embedding)

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
            algorithm=self.algorithm,
            coalesce=self.coalesce,
            accumulate=self.accumulate,
            inplace=self.inplace,
        )


class EmbeddingBag(_Extras, nn.EmbeddingBag):  # type: ignore[misc]
    """`torch.nn.EmbeddingBag` on embedlab's kernels, with the extras of `embedlab.embedding_bag`."""

    __init__ = _constructor(nn.EmbeddingBag)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return functional.embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
            algorithm=self.algorithm,
            coalesce=self.coalesce,
            accumulate=self.accumulate,
            inplace=self.inplace,
        )


_REPLACEMENTS = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}


def convert(
    model: Model,
    *,
    sparse: bool | None = None,
    algorithm: str | None = None,
    coalesce: bool | None = None,
    accumulate: bool | None = None,
    inplace: bool | None = None,
) -> Model:
    """Switch every `nn.Embedding` and `nn.EmbeddingBag` in `model` to embedlab's kernels, and return `model`.

    Each module stays the same object, so parameters, tied weights, hooks and optimizers carry over.
    The options are those of `embedlab.embedding`, and a module keeps its value of any that is not given.
    `coalesce` applies to the sparse modules, and `accumulate` to the others. A subclass, or a module whose
    `forward` was replaced, may compute something else, so it is left alone, with a warning.

    `sparse=True` makes the gradients sparse and coalesced, for `embedlab.optim`. A table for which that would
    be wrong, such as one tied to a linear head, keeps its dense gradient, and a warning says why.
    """
    _check_model(model)
    asked = zip(_EXTRAS, (algorithm, coalesce, accumulate, inplace), strict=True)
    given: dict[str, Any] = {name: value for name, value in asked if value is not None}
    wanted = None if sparse is None else switch(sparse, "sparse")
    coalescing = wanted and coalesce in (None, True)
    implied: dict[str, Any] = {"algorithm": "sorted", "coalesce": True} if coalescing else {}

    def options_for(module: object, sparse: bool) -> dict[str, Any]:
        kept = module if isinstance(module, _Extras) else _Extras
        options = {name: getattr(kept, name) for name in _EXTRAS} | (implied if sparse else {}) | given
        options["accumulate" if sparse else "coalesce"] = False
        _check_options(sparse, **options)
        return options

    for layout in (False, True):  # a bad option is refused even if no module would take it
        options_for(None, layout)
    tables: dict[str, Any] = {}
    left = []
    for name, module in model.named_modules():
        if isinstance(module, _Extras) or (type(module) in _REPLACEMENTS and "forward" not in vars(module)):
            tables[name] = module
        elif isinstance(module, nn.Embedding | nn.EmbeddingBag):
            left.append(f"{name or 'the model'} ({type(module).__name__})")
    unswitched = {} if wanted is None else obstacles(model, tables, wanted)
    planned = []
    for name, table in tables.items():
        layout = table.sparse if wanted is None or name in unswitched else wanted
        planned.append((table, layout, options_for(table, layout)))
    for table, layout, options in planned:  # only now, so that an error leaves the model as it was
        table.__class__ = _REPLACEMENTS.get(type(table), type(table))
        table.sparse = layout
        table._configure(**options)
    if unswitched:
        reasons = "; ".join(f"{name or 'the model'} ({reason})" for name, reason in unswitched.items())
        warnings.warn(
            f"embedlab.convert left these tables' gradients {'dense' if wanted else 'sparse'}: {reasons}",
            stacklevel=2,
        )
    if left:
        warnings.warn(
            f"embedlab.convert left these modules on stock kernels: {', '.join(left)}. "
            "embedlab.enable() reaches them as they are.",
            stacklevel=2,
        )
    return model


def revert(model: Model) -> Model:
    """Undo `convert`: switch embedlab's modules in `model` back to stock's, in place, and return `model`.

    The keyword-only options are dropped. A subclass, or a module whose `forward` was replaced, is left alone,
    with a warning.
    """
    _check_model(model)
    originals: dict[type, type] = {ours: stock for stock, ours in _REPLACEMENTS.items()}
    left = []
    for name, module in model.named_modules():
        if type(module) in originals and "forward" not in vars(module):
            module.__class__ = originals[type(module)]
            for option in _EXTRAS:
                vars(module).pop(option, None)
        elif isinstance(module, _Extras):
            left.append(f"{name or 'the model'} ({type(module).__name__})")
    if left:
        warnings.warn(
            f"embedlab.revert left these modules on embedlab's kernels: {', '.join(left)}", stacklevel=2
        )
    return model


def _check_options(sparse: bool, algorithm: str, coalesce: bool, accumulate: bool, inplace: bool) -> None:
    gradient_flags(algorithm, sparse, coalesce, accumulate)
    switch(inplace, "inplace")


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"argument 'model' must be torch.nn.Module, not {type(model).__name__}")
