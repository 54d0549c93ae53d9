"""Capturing a model's lookups as a trace."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from suites.inputs.traces.trace import MAX_LOOKUPS, TraceError


@dataclass
class _Table:
    """One table's lookups, call after call."""

    rows: int
    dim: int
    lookups: int = 0
    indices: list[np.ndarray] = field(default_factory=list)
    starts: list[np.ndarray] = field(default_factory=list)
    weights: list[np.ndarray] = field(default_factory=list)
    bagged: bool = False
    weighted: bool = False

    def add(self, ids: torch.Tensor, starts: torch.Tensor | None, weights: torch.Tensor | None) -> None:
        count = ids.numel()
        self.bagged |= starts is not None
        self.weighted |= weights is not None
        self.indices.append(_copy(ids, torch.int64))
        # Beside bags, a plain lookup is a bag of one, and no weight is a weight of one.
        self.starts.append(
            self.lookups + (np.arange(count) if starts is None else _copy(starts, torch.int64))
        )
        self.weights.append(np.ones(count, np.float32) if weights is None else _copy(weights, torch.float32))
        self.lookups += count

    def arrays(self) -> dict[str, np.ndarray]:
        found = {
            "indices": np.concatenate(self.indices),
            "rows": np.array(self.rows),
            "dim": np.array(self.dim),
        }
        if self.bagged:
            found["offsets"] = np.append(np.concatenate(self.starts), self.lookups)
        if self.weighted:
            found["weights"] = np.concatenate(self.weights)
        return found


def _copy(tensor: torch.Tensor, dtype: torch.dtype) -> np.ndarray:
    return tensor.detach().to("cpu", dtype, copy=True).reshape(-1).numpy()


def _embedding(input: torch.Tensor, weight: torch.Tensor, *_: Any, **__: Any) -> tuple:
    return weight, input.values() if input.is_nested else input, None, None


def _torch_embedding(weight: torch.Tensor, indices: torch.Tensor, *_: Any, **__: Any) -> tuple:
    return _embedding(indices, weight)


def _embedding_bag(input: torch.Tensor, weight: torch.Tensor, *args: Any, **options: Any) -> tuple:
    order = "offsets max_norm norm_type scale_grad_by_freq mode sparse per_sample_weights include_last_offset"
    options.update(zip(order.split(), args, strict=False))
    weights = options.get("per_sample_weights")
    if input.is_nested:
        return weight, input.values(), input.offsets()[:-1], None if weights is None else weights.values()  # type: ignore[attr-defined]
    if input.dim() == 2:
        return weight, input, torch.arange(len(input)) * input.shape[1], weights
    offsets = options["offsets"]
    return weight, input, offsets[:-1] if options.get("include_last_offset") else offsets, weights


def _pool(weight: torch.Tensor, weights: Any, ids: torch.Tensor, offsets: Any, *rest: Any) -> tuple:
    """The op behind embedlab's embedding and its sum and mean bags."""
    from embedlab._flags import BAGS, LAST_OFFSET

    if not rest[-1] & BAGS:
        return _embedding(ids, weight)
    closed = bool(rest[-1] & LAST_OFFSET)
    return _embedding_bag(ids, weight, offsets, per_sample_weights=weights, include_last_offset=closed)


def _pool_max(weight: torch.Tensor, *rest: Any) -> tuple:
    return _pool(weight, None, *rest)


# Each turns a call's arguments into (weight, ids, where the bags start, sample weights).
_STOCK: dict[Callable, Callable[..., tuple]] = {
    functional.embedding: _embedding,
    functional.embedding_bag: _embedding_bag,
    torch.embedding: _torch_embedding,
}
_OURS: dict[str, Callable[..., tuple]] = {
    "embedlab.pool.default": _pool,
    "embedlab.pool_max.default": _pool_max,
}


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[tuple, _Table] = {}

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))  # first, so that a refused call is not recorded
        if lookups := _STOCK.get(func) or _OURS.get(str(func)):
            self._keep(*lookups(*args, **(kwargs or {})))
        return result

    def _keep(self, weight: torch.Tensor, ids: torch.Tensor, *bags: torch.Tensor | None) -> None:
        if ids.is_meta or not ids.numel():
            return
        key = (weight.device, weight.data_ptr(), weight.shape)
        table = self.tables.setdefault(key, _Table(*weight.shape))
        if table.lookups < MAX_LOOKUPS:
            table.add(ids, *bags)


def _arrays(tables: list[_Table]) -> dict[str, Any]:
    if len(tables) == 1:
        return tables[0].arrays()
    return {
        f"table{number}-{table.rows}x{table.dim}/{name}": array
        for number, table in enumerate(tables)
        for name, array in table.arrays().items()
    }


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Save the embedding and embedding_bag lookups made by this thread inside the block, for `--trace`.

    Compiled models run eagerly meanwhile. If the block raises, an existing file stays as it was.
    """
    target = Path(path).expanduser().absolute()
    if target.suffix != ".npz":
        raise TraceError(f"{target}: a recording's name must end in .npz")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Made first, so that an unwritable folder fails before the model runs.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".recording-") as folder:
        recorder = _Recorder()
        with torch.compiler.set_stance("force_eager"), recorder:
            yield
        if not recorder.tables:
            raise TraceError(f"{target}: nothing recorded; the block called no embedding or embedding_bag")
        draft = Path(folder, target.name)
        np.savez_compressed(draft, **_arrays(list(recorder.tables.values())))
        draft.replace(target)
