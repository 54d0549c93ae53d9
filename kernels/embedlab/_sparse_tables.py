"""Finds the tables of a model whose gradient `convert` must not switch between dense and sparse."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def obstacles(model: nn.Module, tables: Mapping[str, Any], sparse: bool) -> dict[str, str]:
    """Why some of `tables`, the model's convertible modules by name, cannot take this `sparse`."""
    wrapped = {
        m for ddp in model.modules() if isinstance(ddp, DistributedDataParallel) for m in ddp.modules()
    }
    owners: defaultdict[Tensor, list[str]] = defaultdict(list)
    for name, module in model.named_modules():
        for key, param in module.named_parameters(recurse=False, remove_duplicate=False):
            owners[param].append(name if name in tables and key == "weight" else f"{name}.{key}".lstrip("."))

    found = {}
    for name, module in tables.items():
        if bool(module.sparse) == sparse:
            continue
        if module in wrapped:
            found[name] = "DDP has fixed its gradient's layout: convert before wrapping"
        elif sparse and (reason := _needs_dense(module)):
            found[name] = reason
        elif sparse:
            # One dense use makes the sum of a shared table's gradients dense.
            ties = [o for o in owners[module.weight] if o not in tables or _needs_dense(tables[o])]
            if ties:
                found[name] = f"it is tied to {ties[0]}"
    return found


def _needs_dense(module: Any) -> str | None:
    weight = module.weight
    if getattr(module, "mode", None) == "max":
        return "a max bag has no sparse gradient"
    if type(weight) is not nn.Parameter:
        return "its weight is computed or sharded"
    if weight._backward_hooks or weight._post_accumulate_grad_hooks:
        return "a hook on its weight may expect a dense gradient"
    if weight.dtype == torch.float16 and weight.is_cpu:
        return "torch cannot add sparse float16 gradients on a CPU"
    return None
