"""How far two DDP replicas' tables drift apart, measured with real gloo ranks on loopback."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

from suites.catalog.ops.ours import Lazy, op
from suites.inputs import seeded
from suites.model.cases import Workload
from suites.model.errors import cause_in

STEPS = 10
_LOAD = Workload("drift", rows=1_000, dim=32, lookups=64)
_LEARNING_RATE = 0.01
_PATIENCE_S = 120


def _on_a_clone(indices: Tensor, weight: Tensor, max_norm: float) -> Tensor:
    return nn.functional.embedding(indices, weight.clone(), max_norm=max_norm)


OURS: dict[str, Lazy] = {
    "embedlab": lambda: op("embedding"),
    "embedlab-out-of-place": lambda: op("embedding", inplace=False),
}
LOOKUPS: dict[str, Lazy] = {
    "torch": lambda: nn.functional.embedding,
    "torch-clone": lambda: _on_a_clone,
    **OURS,
}


class DriftError(RuntimeError):
    """The ranks could not run on this machine."""


@cache
def measure(device: str) -> dict[str, float]:
    """For each way of applying max_norm, the largest difference between the two tables after training."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, folder, device]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise DriftError(cause_in(done.stderr) or f"exit code {done.returncode}")
        return json.loads(Path(folder, "drift.json").read_text())


class _Model(nn.Module):
    def __init__(self, lookup: Callable[..., Tensor], device: str) -> None:
        super().__init__()
        self.lookup = lookup
        self.table = nn.Parameter(seeded.values((_LOAD.rows, _LOAD.dim), "float32", device, "table"))

    def forward(self, indices: Tensor) -> Tensor:
        return self.lookup(indices, self.table, max_norm=1.0).square().sum()


def _train(lookup: Callable[..., Tensor], rank: int, device: str) -> float:
    model = _Model(lookup, device)
    replica = nn.parallel.DistributedDataParallel(model)
    for step in range(STEPS):
        indices = seeded.draw(_LOAD, _LOAD.lookups, _LOAD.rows, f"rank {rank} step {step}")
        model.zero_grad()
        replica(seeded.index_tensor(indices, "int64", device)).backward()
        model.table.detach().sub_(model.table.grad, alpha=_LEARNING_RATE)  # type: ignore[arg-type]
    own = model.table.detach().cpu()
    tables = [torch.empty_like(own) for _ in range(2)]
    distributed.all_gather(tables, own)
    return float((tables[0] - tables[1]).abs().max())


def _run_rank(rank: int, folder: Path, device: str) -> None:
    store = distributed.FileStore(str(folder / "store"), 2)
    patience = timedelta(seconds=_PATIENCE_S)  # so that a rank never outlives its partner for long
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=patience)
    drift = {name: _train(lookup(), rank, device) for name, lookup in LOOKUPS.items()}
    distributed.barrier()
    distributed.destroy_process_group()
    if rank == 0:
        (folder / "drift.json").write_text(json.dumps(drift))


def _main(folder: Path, device: str) -> None:
    # Forked before any thread or CUDA context exists, which saves a second import of torch.
    fork = multiprocessing.get_context("fork")
    partner = fork.Process(target=_run_rank, args=(1, folder, device), daemon=True)
    partner.start()
    _run_rank(0, folder, device)
    partner.join(_PATIENCE_S)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2])
