"""Adagrad with one value of state for each row."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from embedlab._native import load
from embedlab._sparse import dense, has_whole_rows, rows_and_sums
from embedlab.optim.state import CheckedState, Group, state_dtype
from embedlab.optim.step import DTYPES, evaluate, is_plain_table


class RowWiseAdagrad(CheckedState):
    """FBGEMM's row-wise Adagrad, for sparse and dense gradients.

    Each row takes `sum += mean(grad ** 2)`, and then `row -= lr * grad / (sqrt(sum) + eps)`. `sum` starts at
    `initial_accumulator_value`, and `maximize` ascends the gradient. A row is a slice along a parameter's
    first dimension, so a 1-D parameter gets plain Adagrad.
    """

    _STATE = ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 0.01,
        eps: float = 1e-8,
        initial_accumulator_value: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        numbers: Group = {"lr": lr, "eps": eps, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(params, {**numbers, "maximize": maximize})

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):  # or else stock refuses it
            _check_options(self.defaults | param_group)
        super().add_param_group(param_group)

    def _state_shape(self, param: Tensor) -> torch.Size:
        return torch.Size([_height(param)])

    @torch._disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One step. All state and every gradient are checked before anything is written."""
        loss = evaluate(closure)
        with torch.no_grad():
            planned = []
            for group in self.param_groups:
                _check_options(group)
                for param in group["params"]:
                    if param.grad is not None:
                        self._check(group, param)
                        planned.append((group, param, *_gradient_rows(param.grad)))
            for each in planned:
                self._update(*each)
        return loss

    def _check(self, group: Group, param: Tensor) -> None:
        assert param.grad is not None
        plain = type(param) in (Tensor, nn.Parameter) and param.layout == torch.strided
        if not plain or not (param.is_cpu or param.is_cuda) or not param.grad.dtype == param.dtype in DTYPES:
            raise ValueError(
                "RowWiseAdagrad takes plain, real parameters on a CPU or CUDA, with gradients of one dtype, "
                f"not a {type(param).__name__} of {param.dtype} on {param.device}"
            )
        for array in self._checked_state(group, param):
            if array.dtype != state_dtype(param):
                raise ValueError(f"a parameter of {param.dtype} has optimizer state of {array.dtype}")

    def _update(self, group: Group, param: Tensor, rows: Tensor, sums: Tensor) -> None:
        if not (state := self.state[param]):
            start = group["initial_accumulator_value"]
            state["sum"] = param.new_full((_height(param),), start, dtype=state_dtype(param))
        table = param if is_plain_table(param) else _as_table(param).contiguous()
        torch.ops.embedlab.update_.default(
            [table, state["sum"]], rows, sums, float(group["lr"]), group["eps"], 0, 0, bool(group["maximize"])
        )
        if table is not param and not param.is_contiguous():
            param.copy_(table.view(param.shape))


def _check_options(group: Group) -> None:
    for name in ("lr", "eps", "initial_accumulator_value"):
        if not group[name] >= 0:
            raise ValueError(f"{name} must not be negative, but is {group[name]}")
    for name in ("weight_decay", "lr_decay"):
        if group.get(name):
            raise ValueError(f"RowWiseAdagrad has no {name}; embedlab.optim.Adagrad has")


def _height(tensor: Tensor) -> int:
    return tensor.size(0) if tensor.dim() else 1


def _as_table(tensor: Tensor) -> Tensor:
    return tensor.reshape(_height(tensor), math.prod(tensor.shape[1:]))


def _gradient_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    if has_whole_rows(grad):
        return rows_and_sums(grad)
    load(grad.device.type)
    return torch.arange(_height(grad), device=grad.device), _as_table(dense(grad))
