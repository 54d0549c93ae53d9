"""Our subclasses of stock's optimizers. Each says what state it keeps, and what the kernel is to compute."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from embedlab._options import switch
from embedlab.optim.state import NARROW, Group, State, state_dtype
from embedlab.optim.step import Coefficients, SparseStep

_MOMENTS = "exp_avg", "exp_avg_sq"


class SGD(SparseStep, torch.optim.SGD):
    """`torch.optim.SGD`. With a sparse gradient, momentum and weight decay still reach every row."""

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _first_state(self, group: Group, table: Tensor) -> State:
        return {"momentum_buffer": _filled(table, 0)}

    def _coefficients(self, group: Group, state: State) -> Coefficients:
        momentum, penalty = float(group["momentum"]), float(group["weight_decay"])
        first = state.get("momentum_buffer") is None  # stock takes the first gradient undamped
        return Coefficients(
            float(group["lr"]),
            momentum=momentum,
            dampening=0.0 if first else float(group["dampening"]),
            nesterov=bool(group["nesterov"]),
            penalty=penalty,
            every_row=bool(momentum or penalty),
        )

    def _stock_needs_dense(self, group: Group) -> bool:
        return bool(group["weight_decay"] or group["fused"])


class Adagrad(SparseStep, torch.optim.Adagrad):
    """`torch.optim.Adagrad`. With a sparse gradient, weight decay still reaches every row."""

    _STATE = ("sum",)

    @functools.wraps(torch.optim.Adagrad.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for param, state in self.state.items():
            if param.dtype in NARROW:  # which would have rounded the initial value
                state["sum"] = _filled(param, self.defaults["initial_accumulator_value"])

    def _first_state(self, group: Group, table: Tensor) -> State:
        """For a group that was added later."""
        return {
            "step": _no_steps(group, table),
            "sum": _filled(table, self.defaults["initial_accumulator_value"]),
        }

    def _coefficients(self, group: Group, state: State) -> Coefficients:
        step_size = float(group["lr"]) / (1 + float(state.get("step", 0)) * group["lr_decay"])
        penalty = float(group["weight_decay"])
        return Coefficients(step_size, group["eps"], penalty=penalty, every_row=bool(penalty))

    def _stock_needs_dense(self, group: Group) -> bool:
        return bool(group["weight_decay"] or group["fused"])


class SparseAdam(SparseStep, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`."""

    _STATE = _MOMENTS

    def _first_state(self, group: Group, table: Tensor) -> State:
        return {"step": 0, **{name: _filled(table, 0) for name in _MOMENTS}}

    def _coefficients(self, group: Group, state: State) -> Coefficients:
        return _adam(group, state, every_row=False)

    def _stock_needs_dense(self, group: Group) -> bool:
        return False


def _with_lazy(stock: type[torch.optim.Adam]) -> Callable[..., None]:
    """Stock's constructor under its full signature, and `lazy`."""

    def __init__(self: Any, *args: Any, lazy: bool = False, **kwargs: Any) -> None:
        lazy = switch(lazy, "lazy")
        stock.__init__(self, *args, **kwargs)
        if lazy:  # otherwise the state dict has exactly stock's keys, as a distributed checkpoint needs
            for options in (self.defaults, *self.param_groups):
                options.setdefault("lazy", True)

    theirs = inspect.signature(stock.__init__)
    parameters = [*theirs.parameters.values(), inspect.signature(__init__).parameters["lazy"]]
    __init__.__signature__ = theirs.replace(parameters=parameters)  # type: ignore[attr-defined]
    return __init__


class Adam(SparseStep, torch.optim.Adam):
    """`torch.optim.Adam`. A sparse gradient gives stock's update for the equal dense one, on every row.

    `lazy=True`, here or in a group, changes the mathematics. A sparse gradient then updates only its own
    rows, as in `SparseAdam`, and they get decoupled weight decay. Dense gradients are not affected.
    """

    __init__ = _with_lazy(torch.optim.Adam)

    def _state_names(self, group: Group) -> tuple[str, ...]:
        return (*_MOMENTS, "max_exp_avg_sq") if group["amsgrad"] else _MOMENTS

    def _first_state(self, group: Group, table: Tensor) -> State:
        return {"step": _no_steps(group, table), **{name: _filled(table, 0) for name in _MOMENTS}}

    def _coefficients(self, group: Group, state: State) -> Coefficients:
        lazy, weight_decay = _is_lazy(group), float(group["weight_decay"])
        coefficients = _adam(group, state, every_row=not lazy)
        if lazy or group["decoupled_weight_decay"]:
            return coefficients._replace(decay=float(group["lr"]) * weight_decay)
        return coefficients._replace(penalty=weight_decay)

    def _stock_needs_dense(self, group: Group) -> bool:
        return True

    def _check_sparse(self, group: Group, has_kernel: bool) -> None:
        for option in ("amsgrad", "capturable", "differentiable"):
            if group[option]:
                raise ValueError(
                    f"{type(self).__name__} takes no sparse gradient with {option}=True. "
                    "Turn it off in the table's group, or make the table with sparse=False"
                )
        if _is_lazy(group) and not has_kernel:
            raise ValueError(
                "lazy=True needs a sparse gradient of whole rows, and a plain, real 2-D table with "
                "contiguous columns on a CPU or CUDA"
            )

    def _loaded_group(self, group: Group, saved: Group) -> Group:
        """Options that the state dict lacks stay as they are: stock's has no `lazy`."""
        return {name: group[name] for name in ("lazy", "weight_decay") if name in group} | saved


class AdamW(Adam, torch.optim.AdamW):
    """`torch.optim.AdamW`, with sparse gradients and `lazy` as in `embedlab.optim.Adam`."""

    __init__ = _with_lazy(torch.optim.AdamW)


def _is_lazy(group: Group) -> bool:
    return switch(group.get("lazy", False), "lazy")


def _adam(group: Group, state: State, every_row: bool) -> Coefficients:
    step, (beta1, beta2) = int(state.get("step", 0)) + 1, map(float, group["betas"])
    correction = math.sqrt(1 - beta2**step)
    # Adam adds eps after it corrects the second moment's bias, and SparseAdam before.
    eps = group["eps"] * correction if every_row else group["eps"]
    return Coefficients(
        float(group["lr"]) * correction / (1 - beta1**step), eps, beta1, beta2, every_row=every_row
    )


def _filled(param: Tensor, value: float) -> Tensor:
    return torch.full_like(param, value, dtype=state_dtype(param))


def _no_steps(group: Group, table: Tensor) -> Tensor:
    """A count of steps where stock keeps it, since a later gradient may be dense."""
    if group["fused"]:
        return torch.zeros((), dtype=torch.float32, device=table.device)
    return torch.zeros((), dtype=torch.promote_types(torch.get_default_dtype(), torch.float32), device="cpu")
