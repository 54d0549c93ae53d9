"""A step that gives sparse gradients to our kernel, and all others to stock's own `step`."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from embedlab._sparse import dense, has_whole_rows, rows_and_sums
from embedlab.optim.state import NARROW, CheckedState, Group, State, state_dtype
from embedlab.optim.used_rows import UsedRows

DTYPES = torch.float32, torch.float64, *NARROW
_SMALLEST_EPS = torch.finfo(torch.float32).tiny


class Coefficients(NamedTuple):
    """One table's step. `Update` in csrc/common/operands.h explains the fields."""

    step_size: float
    eps: float = 0.0
    beta1: float = 0.0
    beta2: float = 0.0
    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False
    penalty: float = 0.0
    decay: float = 0.0
    every_row: bool = False

    @property
    def spares_unused_rows(self) -> bool:
        """Whether a row with no gradient and no state only decays. Without an eps, Adam divides 0 by 0."""
        return self.every_row and not self.penalty and (bool(self.momentum) or self.eps >= _SMALLEST_EPS)


class SparseStep(CheckedState):
    """Comes before a stock optimizer among the bases."""

    def _coefficients(self, group: Group, state: State) -> Coefficients:
        """Those of the coming step, for a table whose state may still be empty. It changes nothing."""
        raise NotImplementedError

    def _first_state(self, group: Group, table: Tensor) -> State:
        raise NotImplementedError

    def _stock_needs_dense(self, group: Group) -> bool:
        """Whether a sparse gradient that has no kernel must be made dense for stock's step."""
        raise NotImplementedError

    def _check_sparse(self, group: Group, has_kernel: bool) -> None:
        """Raise if a sparse gradient cannot be applied with this group's options."""

    @functools.cached_property
    def _used_rows(self) -> dict[Tensor, UsedRows]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        # The caller gets the state itself, and may write to it unseen, as a broadcast does.
        self._used_rows.clear()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._used_rows.clear()
        super().load_state_dict(state_dict)

    @torch._disable_dynamo
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One step, as stock's. State and sparse gradients are checked before anything is written."""
        loss = evaluate(closure)
        ours = {}
        with torch.no_grad():
            self._adopt_state()
            for group in self.param_groups:
                for table in group["params"]:
                    if table.grad is not None and self._has_kernel(group, table):
                        coefficients = self._coefficients(group, self.state.get(table, {}))
                        ours[table] = group, coefficients, *rows_and_sums(table.grad)
        self._step_the_rest(ours)
        # GradScaler leaves the skipping and the unscaling to a fused optimizer, through these attributes.
        if ours and not getattr(self, "found_inf", None):
            scale = getattr(self, "grad_scale", None)
            for table, planned in ours.items():
                self._update(table, *planned, 1.0 if scale is None else float(scale))
        return loss

    def _has_kernel(self, group: Group, param: Tensor) -> bool:
        grad, state = param.grad, self._checked_state(group, param)
        if grad is None or not grad.is_sparse:
            return False
        fits = (
            has_whole_rows(grad)
            and grad.dtype == param.dtype in DTYPES
            and all(array.dtype == state_dtype(param) for array in state)
            and all(map(is_plain_table, [param, *state]))
            and not group.get("differentiable")
        )
        self._check_sparse(group, fits)
        return fits

    def _update(
        self,
        table: Tensor,
        group: Group,
        coefficients: Coefficients,
        rows: Tensor,
        sums: Tensor,
        scale: float,
    ) -> None:
        arrays = []
        if names := self._state_names(group):
            state = self.state[table]
            if state.get(names[0]) is None:
                state.update(self._first_state(group, table))
            if "step" in state:
                state["step"] += 1
            arrays = [state[name] for name in names]
        used = self._used_rows_of(table, arrays) if coefficients.spares_unused_rows else None
        # Each keyword costs the parser a microsecond, so those at their defaults are left out.
        options = {name: x for name, x in zip(Coefficients._fields[4:], coefficients[4:], strict=True) if x}
        torch.ops.embedlab.update_.default(
            [table, *arrays],
            rows,
            sums,
            *coefficients[:4],
            bool(group.get("maximize")),
            **options,
            scale=scale,
            used=used.flags if used else None,
        )
        if used:
            used.note_write(arrays)

    def _used_rows_of(self, table: Tensor, arrays: Sequence[Tensor]) -> UsedRows | None:
        if not all(map(UsedRows.can_follow, arrays)):
            return None
        used = self._used_rows.get(table)
        if used is None or not used.is_current(arrays):
            used = self._used_rows[table] = UsedRows(arrays)
        return used

    def _step_the_rest(self, ours: Container[Tensor]) -> None:
        plain, copied = [], []
        for group in self.param_groups:
            params = []
            for param in group["params"]:
                if param.grad is None or param in ours:
                    continue
                self._used_rows.pop(param, None)  # stock's fused kernels do not count their writes
                widens = param.dtype in NARROW and bool(self._state_names(group))
                if widens or (param.grad.is_sparse and self._stock_needs_dense(group)):
                    copied.append((group, param, torch.float32 if widens else param.dtype))
                else:
                    params.append(param)
            if params:
                plain.append({**group, "params": params})
        if plain:
            self._stock_step(plain)
        for each in copied:  # one at a time, since two parameters may share their memory
            self._step_a_copy(*each)

    def _step_a_copy(self, group: Group, param: Tensor, dtype: torch.dtype) -> None:
        """Stock's step on a copy, with the dtype of the state and a gradient that stock takes."""
        assert param.grad is not None
        with torch.set_grad_enabled(self.defaults.get("differentiable", False)):
            copy, grad = param.to(dtype, copy=True), param.grad.to(dtype)
            copy.grad = dense(grad) if self._stock_needs_dense(group) else grad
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


def evaluate(closure: Callable[[], Any] | None) -> Any:
    if closure is None:
        return None
    with torch.enable_grad():
        return closure()


def is_plain_table(array: Tensor) -> bool:
    """Whether it has separate rows with contiguous columns, on a CPU or a GPU."""
    if type(array) not in (Tensor, nn.Parameter) or array.layout != torch.strided or array.dim() != 2:
        return False
    return (array.is_cpu or array.is_cuda) and array.stride(1) == 1 and array.stride(0) >= array.size(1)
