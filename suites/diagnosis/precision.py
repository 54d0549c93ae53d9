"""The step as written, on stock's own code, with its lookups' sums and its updates in higher precision.

Only what a remedy may compute more exactly is widened. A whole model in float32 would also keep the small
updates that 16-bit parameters lose, and so be far from every remedy, right or wrong.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from suites.diagnosis import lookups
from suites.diagnosis.remedies import Remedy

_WIDER = {torch.bfloat16: torch.float32, torch.float16: torch.float32, torch.float32: torch.float64}


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))


class _WideSums(TorchDispatchMode):
    """Runs each lookup that adds in the next wider dtype, and rounds its result once."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if not lookups.is_sum(func) or args[0].dtype not in _WIDER or "out" in kwargs:
            return func(*args, **kwargs)
        wide_args, wide_kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
        result = func(*wide_args, **wide_kwargs)
        if result is wide_args[0]:  # in place
            return args[0].copy_(result)
        return tree_map_only(Tensor, lambda t: t.to(args[0].dtype) if t.is_floating_point() else t, result)


class _WideUpdates(Remedy):
    """A 16-bit parameter is float32 while its optimizer steps or loads, so its state stays float32."""

    def apply(self, model: nn.Module, optimizer: Any) -> None:
        originals: dict[Tensor, tuple[Tensor, Tensor | None]] = {}

        def widen(stepping: torch.optim.Optimizer, *_: Any) -> None:
            for parameter in (p for group in stepping.param_groups for p in group["params"]):
                if parameter.element_size() < 4:
                    data, grad = originals[parameter] = parameter.data, parameter.grad
                    _replace(parameter, data.float(), None if grad is None else grad.float())
                    state = stepping.state.get(parameter, {})
                    state |= {k: v.float() for k, v in state.items() if getattr(v, "dtype", 0) == data.dtype}

        def restore(*_: Any) -> None:
            while originals:
                parameter, (data, grad) = originals.popitem()
                _replace(parameter, data.copy_(parameter.data), grad)

        for each in tree_leaves(optimizer):
            if isinstance(each, torch.optim.Optimizer):
                each.register_step_pre_hook(widen)
                each.register_load_state_dict_pre_hook(widen)
                each.register_step_post_hook(restore)
                each.register_load_state_dict_post_hook(restore)


def _replace(parameter: Tensor, data: Tensor, grad: Tensor | None) -> None:
    parameter.grad = None  # a gradient must have its parameter's dtype at every moment
    parameter.data = data
    parameter.grad = grad


WIDE_SUMS = Remedy("wide sums", context=_WideSums)
WIDE_SUMS_AND_UPDATES = _WideUpdates("wide sums and updates", context=_WideSums)
