"""Capturing a model's lookups: each table's indices as a trace, and each kind of call for a replay."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from suites.inputs import watching
from suites.inputs.traces import replays
from suites.inputs.traces.trace import MAX_LOOKUPS, TraceError
from suites.inputs.watching import Lookup
from suites.model.cases import BATCHES, DTYPE_BYTES, Lookups, RecordedCall

_ROW_OPS = ("embedding", "embedding_bag")
_ALIKE = 1.25  # calls whose sizes lie within this factor of the first one's are of one kind


def _table_arrays(calls: list[Lookups]) -> dict[str, Any]:
    """One table's lookups. Beside bags, a plain lookup is a bag of one, and no weight is a weight of one."""
    (rows, dim), sizes = calls[0].table_shape, [len(call.indices) for call in calls]
    found = {"indices": np.concatenate([call.indices for call in calls]), "rows": rows, "dim": dim}
    if any(call.offsets is not None for call in calls):
        starts = [np.arange(len(call.indices)) if call.offsets is None else call.offsets for call in calls]
        found["offsets"] = np.concatenate([*map(np.add, starts, np.cumsum([0, *sizes])), [sum(sizes)]])
    if any(call.weights is not None for call in calls):
        weights = [np.ones(len(c.indices), np.float32) if c.weights is None else c.weights for c in calls]
        found["weights"] = np.concatenate(weights)
    return found


@dataclass
class _Kind:
    """Calls from one place, with the same options and about the same sizes."""

    sizes: tuple[int, int]
    calls: int = 0
    batches: list[Lookups] = field(default_factory=list)


def _copy(tensor: Tensor, dtype: torch.dtype) -> np.ndarray:
    return tensor.detach().to("cpu", dtype, copy=True).numpy()


def _batch(lookup: Lookup) -> Lookups:
    index, shape = lookup.index, tuple(lookup.table.shape)
    if lookup.op in _ROW_OPS:
        starts = None if lookup.starts is None else _copy(lookup.starts, torch.int64)
        weights = None if lookup.weights is None else _copy(lookup.weights, torch.float32).reshape(-1)
        return Lookups(_copy(index, torch.int64).reshape(-1), starts, weights, shape, (index.numel(),))
    stored = _copy(index[tuple(slice(None if stride else 1) for stride in index.stride())], torch.int64)
    return Lookups(stored % shape[lookup.dim], None, None, shape, tuple(index.shape))  # x[-1] wraps


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module | None) -> None:
        super().__init__()
        self.tables: dict[tuple, list[Lookups]] = {}
        self._traced = Counter[tuple]()  # lookups of each table
        self.kinds: dict[RecordedCall, list[_Kind]] = {}
        self.left_out = self._stored = 0
        self._names = {} if model is None else {module: name for name, module in model.named_modules()}

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))  # first, so that a refused call is not recorded
        if lookup := watching.recognise(func, args, kwargs or {}):
            number = self._trace(lookup) if lookup.op in _ROW_OPS else None
            if (dtype := str(lookup.table.dtype).removeprefix("torch.")) in DTYPE_BYTES:
                self._count(lookup, number, dtype)
        return result

    def _trace(self, lookup: Lookup) -> int:
        """Returns the table's number."""
        key = (lookup.table.device, lookup.table.data_ptr(), lookup.table.shape)
        if self._traced[key] < MAX_LOOKUPS:
            self.tables.setdefault(key, []).append(_batch(lookup))
            self._traced[key] += lookup.index.numel()
        return list(self.tables).index(key)

    def _count(self, lookup: Lookup, table: int | None, dtype: str) -> None:
        call = RecordedCall(
            op=lookup.op,
            site=watching.site(lookup, self._names),
            table=table if isinstance(lookup.table, nn.Parameter) else None,
            dim=lookup.dim,
            dtype=dtype,
            index_dtype="int32" if lookup.index.dtype == torch.int32 else "int64",
            options=tuple(sorted(lookup.options.items())),
            learns=lookup.learns,
            weights_learn=lookup.weights is not None and lookup.weights.requires_grad,
            sparse=bool(lookup.sparse),
            subscript=lookup.subscript,
        )
        sizes, kinds = (lookup.table.numel(), lookup.index.numel()), self.kinds.setdefault(call, [])
        for kind in kinds:
            same_table = kind.batches[0].table_shape == lookup.table.shape or lookup.op not in _ROW_OPS
            if same_table and all(1 / _ALIKE <= ratio <= _ALIKE for ratio in np.divide(sizes, kind.sizes)):
                break
        else:
            if self._stored >= replays.MAX_INDICES:
                self.left_out += 1
                return
            kinds.append(kind := _Kind(sizes))
        kind.calls += 1
        if not kind.batches or (len(kind.batches) < BATCHES and self._stored < replays.MAX_INDICES):
            kind.batches.append(_batch(lookup))
            self._stored += kind.batches[-1].indices.size

    def arrays(self) -> dict[str, Any]:
        traces: dict[str, Any] = {}
        for number, calls in enumerate(self.tables.values()):
            prefix = "table{}-{}x{}/".format(number, *calls[0].table_shape) if len(self.tables) > 1 else ""
            traces |= {prefix + name: array for name, array in _table_arrays(calls).items()}
        kinds = [(call, k.calls, k.batches) for call, kinds in self.kinds.items() for k in kinds]
        return traces | replays.to_arrays(kinds, self.left_out)


@contextmanager
def record(path: str | os.PathLike[str], model: nn.Module | None = None) -> Iterator[None]:
    """Save the lookups made by this thread inside the block to `path`, for `--trace`.

    Modules are named within the outermost one that is called, or within `model`. Compiled models run eagerly
    meanwhile. If the block raises, an existing file stays as it was.
    """
    target = Path(path).expanduser().absolute()
    if target.suffix != ".npz":
        raise TraceError(f"{target}: a recording's name must end in .npz")
    target.parent.mkdir(parents=True, exist_ok=True)
    # Made first, so that an unwritable folder fails before the model runs.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".recording-") as folder:
        recorder = _Recorder(model)
        with torch.compiler.set_stance("force_eager"), recorder:
            yield
        if not (arrays := recorder.arrays()):
            raise TraceError(f"{target}: nothing recorded; the block made no lookup in floating-point values")
        draft = Path(folder, target.name)
        np.savez_compressed(draft, **arrays)
        draft.replace(target)
