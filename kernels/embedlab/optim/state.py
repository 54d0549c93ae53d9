"""The dtype and shape of an optimizer's state, in training and through checkpoints.

A 16-bit parameter's state is float32: in 16 bits a squared gradient underflows, and a sum of them stalls.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from embedlab._sparse import dense

Group = dict[str, Any]
State = dict[str, Any]

NARROW = torch.float16, torch.bfloat16


def state_dtype(param: Tensor) -> torch.dtype:
    return torch.float32 if param.dtype in NARROW else param.dtype


class CheckedState(torch.optim.Optimizer):
    """Comes before a stock optimizer among the bases."""

    _STATE: ClassVar[tuple[str, ...]] = ()

    def _state_names(self, group: Group) -> tuple[str, ...]:
        """The arrays in the state of one of the group's parameters."""
        return self._STATE

    def _state_shape(self, param: Tensor) -> torch.Size:
        return param.shape

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As stock's, but state that does not fit its parameter is refused, and nothing is loaded."""
        kept: dict[Tensor, State] = {}

        def hold_back(_: object, given: dict[str, Any]) -> dict[str, Any]:
            """Keeps a 16-bit parameter's state from stock, which would cast it to the parameter's dtype."""
            states = dict(given["state"])
            for key, param in self._checked_keys(given):
                if param.dtype in NARROW and param not in kept:  # a group may list it twice
                    kept[param] = _arrays(states[key])
                    states[key] = {name: x for name, x in states[key].items() if name not in kept[param]}
            groups = list(given["param_groups"])
            groups[: len(self.param_groups)] = map(self._loaded_group, self.param_groups, groups)
            return {**given, "state": states, "param_groups": groups}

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

    def _loaded_group(self, group: Group, saved: Group) -> Group:
        """What replaces `group` when a state dict is loaded."""
        return saved

    def _checked_keys(self, state_dict: dict[str, Any]) -> Iterator[tuple[object, Tensor]]:
        """The key of each parameter that has state in `state_dict`, and the parameter."""
        # Stock itself refuses groups of other sizes.
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=False):
            for param, key in zip(group["params"], saved["params"], strict=False):
                if not (state := state_dict["state"].get(key)):
                    continue
                if missing := [name for name in self._state_names(group | saved) if name not in state]:
                    raise ValueError(
                        f"the state of parameter {key} has no {missing[0]!r}: it is another optimizer's"
                    )
                for name, value in _arrays(state).items():
                    if value.shape != self._state_shape(param):
                        raise ValueError(
                            f"the state dict's {name!r} for parameter {key} has shape {tuple(value.shape)}, "
                            f"but the parameter has shape {tuple(param.shape)}{self._needs(param)}"
                        )
                yield key, param

    def _needs(self, param: Tensor) -> str:
        shape = self._state_shape(param)
        return "" if shape == param.shape else f", and its state needs {tuple(shape)}"

    def _checked_state(self, group: Group, param: Tensor) -> list[Tensor]:
        """The parameter's arrays of state, which are none before its first step."""
        state = self.state.get(param, {})
        arrays = [state[name] for name in self._state_names(group) if state.get(name) is not None]
        for array in arrays:
            if array.shape != self._state_shape(param):
                raise ValueError(
                    f"a parameter of shape {tuple(param.shape)} has optimizer state of shape "
                    f"{tuple(array.shape)}{self._needs(param)}"
                )
            if array.device != param.device:
                raise ValueError(
                    f"a parameter on {param.device} has optimizer state on {array.device}; "
                    "move the model before making its optimizer"
                )
        return arrays

    def _adopt_state(self) -> None:
        """For state that stock made: it may have 16 bits, and SGD's momentum may be sparse."""
        for group in self.param_groups:
            for name in self._state_names(group):
                for param in group["params"]:
                    array = self.state.get(param, {}).get(name)
                    if array is not None and (array.is_sparse or array.dtype in NARROW):
                        self.state[param][name] = dense(array.to(state_dtype(array)))


def _arrays(state: State) -> dict[str, Tensor]:
    return {name: value for name, value in state.items() if name != "step" and isinstance(value, Tensor)}
