"""Stock's optimizers, with a table's sparse gradient applied in one pass over the rows that it touches.

They take stock's arguments and state dicts. Whatever has no kernel here goes through stock's own `step`.
A 16-bit parameter's state is float32: in 16 bits a squared gradient underflows, and a sum of them stalls.
"""

import functools
import math
from collections.abc import Callable, Container, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from embedlab._flags import FLAGS
from embedlab._native import load

__all__ = ["SGD", "Adagrad", "SparseAdam", "convert"]

Optimizer = TypeVar("Optimizer", bound=torch.optim.Optimizer)
Group = dict[str, Any]

_ops = torch.ops.embedlab
_16_BITS = torch.float16, torch.bfloat16
_DTYPES = torch.float32, torch.float64, *_16_BITS


class _Coefficients(NamedTuple):
    step_size: float
    eps: float = 0.0
    beta1: float = 0.0
    beta2: float = 0.0


class _RowWise(torch.optim.Optimizer):
    """Comes before a stock optimizer among the bases."""

    _STATE: ClassVar[tuple[str, ...]] = ()  # the names of its table-shaped state
    _NO_KERNEL: ClassVar[tuple[str, ...]] = ()  # options that leave a group to stock when they are set

    def _advance(self, group: Group, table: Tensor) -> _Coefficients:
        """Start the table's state if it has none, and count one more step."""
        raise NotImplementedError

    @torch._disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One step, as stock's. Every gradient of ours is checked before anything is written."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            self._widen_state()
            ours = {
                table: (group, *_summed(table))
                for group in self.param_groups
                for table in group["params"]
                if self._has_kernel(group, table)
            }
        self._step_the_rest(ours)
        for table, (group, rows, sums) in ours.items():
            coefficients = self._advance(group, table)
            arrays = [table, *(self.state[table][name] for name in self._STATE)]
            _ops.update_.default(arrays, rows, sums, *coefficients, bool(group.get("maximize")))
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As stock's, but state of another shape than its parameter is refused, and nothing is loaded."""
        kept: dict[Tensor, dict[str, Tensor]] = {}

        def hold_back(_: object, given: dict[str, Any]) -> dict[str, Any]:
            """Keeps a 16-bit parameter's state from stock, which would cast it to the parameter's dtype."""
            states = dict(given["state"])
            for key, param in self._checked_keys(given):
                if param.dtype in _16_BITS and param not in kept:  # a group may list it twice
                    states[key] = dict(states[key])
                    kept[param] = {name: states[key].pop(name) for name in self._STATE}
            return {**given, "state": states}

        def put_in(_: object) -> None:
            for param, state in kept.items():
                for name, value in state.items():
                    self.state[param][name] = value.to(param.device, torch.float32, copy=True)

        # The user's own hooks run before the first and after the second.
        with (
            self.register_load_state_dict_pre_hook(hold_back),
            self.register_load_state_dict_post_hook(put_in, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _checked_keys(self, state_dict: dict[str, Any]) -> Iterator[tuple[object, Tensor]]:
        """The key of each parameter that has state in `state_dict`, and the parameter."""
        # Stock itself refuses groups of other sizes.
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=False):
            for param, key in zip(group["params"], saved["params"], strict=False):
                if not (state := state_dict["state"].get(key)):
                    continue
                if missing := [name for name in self._STATE if name not in state]:
                    raise ValueError(
                        f"the state of parameter {key} has no {missing[0]!r}: it is another optimizer's"
                    )
                for name, value in state.items():
                    if name != "step" and isinstance(value, Tensor) and value.shape != param.shape:
                        raise ValueError(
                            f"the state dict's {name!r} for parameter {key} has shape {tuple(value.shape)}, "
                            f"but the parameter has shape {tuple(param.shape)}"
                        )
                yield key, param

    def _widen_state(self) -> None:
        """For 16-bit state that stock made, or that came with a pickled optimizer."""
        for state in self.state.values():
            for name in self._STATE:
                if name in state and state[name].dtype in _16_BITS:
                    state[name] = state[name].float()

    def _has_kernel(self, group: Group, table: Tensor) -> bool:
        grad = table.grad
        if grad is None or not grad.is_sparse or grad.sparse_dim() != 1 or table.dtype not in _DTYPES:
            return False
        # GradScaler leaves the unscaling to a fused optimizer, and so to stock's kernel.
        if any(group.get(option) for option in self._NO_KERNEL) or self.defaults.get("fused"):
            return False
        state = self.state.get(table, {})
        arrays = [table, *(state[name] for name in self._STATE if name in state)]
        if shapes := [tuple(array.shape) for array in arrays if array.shape != table.shape]:
            raise ValueError(
                f"a table of shape {tuple(table.shape)} has optimizer state of shape {shapes[0]}"
            )
        if devices := [array.device for array in arrays if array.device != table.device]:
            raise ValueError(
                f"a table on {table.device} has optimizer state on {devices[0]}; "
                "move the model before making its optimizer"
            )
        dtypes_fit = grad.dtype == table.dtype and all(x.dtype == _state_dtype(table) for x in arrays[1:])
        return dtypes_fit and all(map(_is_plain, arrays))

    def _step_the_rest(self, ours: Container[Tensor]) -> None:
        """Stock's step for all but `ours`. It gets a float32 copy of a 16-bit parameter that has state."""

        def needs_copy(param: Tensor) -> bool:
            return bool(self._STATE) and param.dtype in _16_BITS

        rest = [
            (group, [param for param in group["params"] if param not in ours and param.grad is not None])
            for group in self.param_groups
        ]
        plain = [{**group, "params": [p for p in params if not needs_copy(p)]} for group, params in rest]
        if any(group["params"] for group in plain):
            self._stock_step(plain)
        # One at a time, since two parameters may share their memory.
        for group, param in ((group, p) for group, params in rest for p in params if needs_copy(p)):
            with torch.set_grad_enabled(self.defaults.get("differentiable", False)):
                copy = param.float()
                copy.grad = param.grad.float()
                self.state[copy] = self.state[param]
                try:
                    self._stock_step([{**group, "params": [copy]}])
                finally:
                    del self.state[copy]
                param.copy_(copy)

    def _stock_step(self, groups: list[Group]) -> None:
        step = super().step.__func__  # type: ignore[attr-defined]
        # torch wraps stock's `step` to run the hooks, which ours has done. Dynamo may wrap that again.
        while getattr(step, "hooked", False):
            step = step.__wrapped__
        whole, self.param_groups = self.param_groups, groups
        try:
            step(self)
        finally:
            self.param_groups = whole


class SGD(_RowWise, torch.optim.SGD):
    """`torch.optim.SGD`. Momentum and weight decay reach every row, so they take stock's path."""

    _NO_KERNEL = "momentum", "weight_decay", "differentiable", "fused"

    def _advance(self, group: Group, table: Tensor) -> _Coefficients:
        return _Coefficients(float(group["lr"]))


class Adagrad(_RowWise, torch.optim.Adagrad):
    """`torch.optim.Adagrad`."""

    _STATE = ("sum",)
    _NO_KERNEL = "weight_decay", "differentiable", "fused"

    @functools.wraps(torch.optim.Adagrad.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for param, state in self.state.items():
            if param.dtype in _16_BITS:  # which would have rounded the initial value
                state["sum"] = _new_state(param, self.defaults["initial_accumulator_value"])

    def _advance(self, group: Group, table: Tensor) -> _Coefficients:
        if not (state := self.state[table]):  # its group was added later
            start = self.defaults["initial_accumulator_value"]
            state.update(step=torch.tensor(0.0, device="cpu"), sum=_new_state(table, start))
        state["step"] += 1
        return _Coefficients(
            float(group["lr"]) / (1 + (float(state["step"]) - 1) * group["lr_decay"]), group["eps"]
        )


class SparseAdam(_RowWise, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`."""

    _STATE = "exp_avg", "exp_avg_sq"

    def _advance(self, group: Group, table: Tensor) -> _Coefficients:
        if not (state := self.state[table]):
            state.update(step=0, exp_avg=_new_state(table, 0), exp_avg_sq=_new_state(table, 0))
        state["step"] += 1
        step, (beta1, beta2) = int(state["step"]), map(float, group["betas"])
        step_size = float(group["lr"]) * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        return _Coefficients(step_size, group["eps"], beta1, beta2)


_REPLACEMENTS: dict[type, type] = {
    torch.optim.SGD: SGD,
    torch.optim.Adagrad: Adagrad,
    torch.optim.SparseAdam: SparseAdam,
}


def convert(optimizer: Optimizer) -> Optimizer:
    """Switch `optimizer`, stock's SGD, Adagrad or SparseAdam, to ours. Its state and hooks stay."""
    if isinstance(optimizer, _RowWise):
        return optimizer
    if type(optimizer) not in _REPLACEMENTS:
        raise TypeError(
            f"convert takes torch.optim's SGD, Adagrad or SparseAdam, not {type(optimizer).__name__}"
        )
    wrapper = vars(optimizer).get("step")
    if wrapper and not hasattr(wrapper, "_wrapped_by_lr_sched"):
        raise TypeError(
            "this optimizer's step was replaced, and would go on calling stock's: convert it first"
        )
    optimizer.__class__ = _REPLACEMENTS[type(optimizer)]
    optimizer._patch_step_function()
    optimizer._widen_state()  # type: ignore[attr-defined]
    if wrapper:  # a scheduler's, which is bound to stock's step. A new scheduler binds one to ours
        del optimizer.step
        groups, optimizer.param_groups = optimizer.param_groups, []
        torch.optim.lr_scheduler.LambdaLR(optimizer, [])
        optimizer.param_groups = groups
    return optimizer


def _state_dtype(param: Tensor) -> torch.dtype:
    return torch.float32 if param.dtype in _16_BITS else param.dtype


def _new_state(param: Tensor, value: float) -> Tensor:
    return torch.full_like(param, value, dtype=_state_dtype(param))


def _is_plain(array: Tensor) -> bool:
    """Whether it is a table of separate rows with contiguous columns, on a CPU or a GPU."""
    if type(array) not in (Tensor, nn.Parameter) or array.layout != torch.strided or array.dim() != 2:
        return False
    return (array.is_cpu or array.is_cuda) and array.stride(1) == 1 and array.stride(0) >= array.size(1)


def _summed(table: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of its sparse gradient, and the sum for each."""
    grad = table.grad
    assert grad is not None
    load(table.device.type)
    rows, terms = grad._indices()[0], grad._values()
    # torch drops the coalesced flag when it stores a `.grad`, so only the rows themselves can tell.
    if _ops.ascends.default(rows, len(table)):
        return rows, terms
    sums = _ops.spread.default(terms, None, rows, None, len(table), -1, FLAGS["Sparse"] | FLAGS["Coalesce"])
    return sums._indices()[0], sums._values()
