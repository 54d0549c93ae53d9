"""One of two gloo ranks on loopback. Trains a max_norm table with stock and with ours, and saves both."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import embedlab

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
tables = {"initial": torch.arange(24.0).view(6, 4)}
for name, kind, extras in (
    ("stock", torch.nn.Embedding, {}),
    ("ours", embedlab.Embedding, {"inplace": False}),
):
    module = kind.from_pretrained(tables["initial"].clone(), freeze=False, max_norm=1.0, **extras)
    model, optimizer = (
        torch.nn.parallel.DistributedDataParallel(module),
        torch.optim.SGD(module.parameters(), 0.1),
    )
    for step in range(3):
        optimizer.zero_grad()
        model(torch.tensor([3 * rank + step])).sum().backward()
        optimizer.step()
    tables[name] = module.weight.detach()
torch.save(tables, folder / f"{rank}.pt")
dist.barrier()
dist.destroy_process_group()
