"""Two gloo ranks on loopback. Each trains some tables in several ways, and saves them."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import embedlab


def max_norm(rank):
    tables = {"initial": torch.arange(24.0).view(6, 4)}
    for name, kind, extras in (
        ("stock", torch.nn.Embedding, {}),
        ("ours", embedlab.Embedding, {"inplace": False}),
    ):
        module = kind.from_pretrained(tables["initial"].clone(), freeze=False, max_norm=1.0, **extras)
        model, optimizer = DistributedDataParallel(module), torch.optim.SGD(module.parameters(), 0.1)
        for step in range(3):
            optimizer.zero_grad()
            model(torch.tensor([3 * rank + step])).sum().backward()
            optimizer.step()
        tables[name] = module.weight.detach()
    return tables


def training(rank):
    tables = {}
    for name, options in {
        "dense": {},
        "accumulate": {"accumulate": True},
        "bucket view": {"accumulate": True},
        "sparse": {"sparse": True, "coalesce": True},
    }.items():
        torch.manual_seed(0)
        module = embedlab.EmbeddingBagCollection([50, 90], 8, "sum", **options)
        tables["initial"] = module.weight.detach().clone()
        model = DistributedDataParallel(module, gradient_as_bucket_view=name == "bucket view")
        optimizer = embedlab.optim.Adagrad(module.parameters(), 0.1, initial_accumulator_value=1)
        torch.manual_seed(rank)
        for _ in range(3):
            for last in (False, False, True):
                with contextlib.nullcontext() if last else model.no_sync():
                    model(torch.randint(50, (12,)), torch.arange(0, 13, 3)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        tables[name] = module.weight.detach()
    return tables


WIDE = 6000  # 50 such rows fill a bucket


class GraphModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.scale = torch.nn.Embedding(50, WIDE), torch.nn.Parameter(torch.ones(50, WIDE))

    def forward(self, ids, senders, receivers):
        x = self.table(ids) * self.scale
        return torch.zeros_like(x).index_add_(0, receivers, x[senders])


def compiled(rank):
    """The gradients under enable(). Small buckets make Dynamo split the graph."""
    embedlab.enable()
    found = {}
    for name, wrap in (("eager", lambda model: model), ("compiled", torch.compile)):
        torch.manual_seed(0)
        module = GraphModel()
        model = wrap(DistributedDataParallel(module, bucket_cap_mb=1))
        torch.manual_seed(rank)
        model(torch.randint(50, (50,)), *torch.randint(50, (2, 900))).backward(torch.randn(50, WIDE))
        found[name] = torch.cat([parameter.grad for parameter in module.parameters()])
    return found | {"fused": embedlab.coverage()["aggregate"].ours}


def run_ranks(job, folder):
    embedlab.load()
    ranks = [subprocess.Popen([sys.executable, __file__, job, folder, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


if __name__ == "__main__":
    job, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    torch.save(
        {"max_norm": max_norm, "training": training, "compiled": compiled}[job](rank), folder / f"{rank}.pt"
    )
    dist.barrier()
    dist.destroy_process_group()
