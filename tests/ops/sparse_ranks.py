"""One rank under torchrun, on a gloo without sparse collectives. It saves several ways of training."""

import contextlib
import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import embedlab
import embedlab.distributed

STEPS = 4
REFUSAL = "this backend has no sparse all-reduce"


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.tags, self.head = nn.Embedding(50, 8), nn.EmbeddingBag(30, 3), nn.Linear(8, 1)

    def forward(self, ids, with_tags):
        loss = self.head(self.items(ids)).square().sum()
        return {"loss": loss + self.tags(ids[:, None] % 30).square().sum() if with_tags else loss}


def batch(way, rank, step, part):
    """Of another size on each rank. The last rank looks nothing up in step 1, and no rank does in step 2."""
    size = 0 if step == 2 or (step, rank) == (1, dist.get_world_size() - 1) else 5 + 9 * rank
    ids = torch.randint(50, (size,), generator=torch.Generator().manual_seed(100 * step + 10 * rank + part))
    return ids, way != "unused" or rank == step  # so in the last step no rank uses the tags


def train(way, sparse):
    torch.manual_seed(0)
    rank, model = dist.get_rank(), Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-3)
    if sparse:
        embedlab.convert(model, sparse=True, coalesce=way != "uncoalesced")
        embedlab.optim.convert(optimizer)
    options = {
        "unused": "find_unused_parameters",
        "view": "gradient_as_bucket_view",
        "static": "static_graph",
    }
    ddp = DistributedDataParallel(model, **({options[way]: True} if way in options else {}))
    if way == "compiled" and sparse:
        ddp = torch.compile(ddp, backend="aot_eager")
    if sparse:
        embedlab.distributed.register(ddp)
    parts = 3 if way in ("no_sync", "unused") else 1
    with ddp.join() if way == "join" else contextlib.nullcontext():
        for step in range(STEPS + (rank if way == "join" else 0)):
            for part in range(parts):
                with ddp.no_sync() if part < parts - 1 else contextlib.nullcontext():
                    loss = ddp(*batch(way, rank, step, part))["loss"]
                    if part == 0:
                        optimizer.zero_grad()
                    loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
    return model.state_dict()


def order_of_the_sum(dtype):
    """Each rank sends one row, with values whose sum shows its order."""
    ddp = DistributedDataParallel(embedlab.Embedding(4, 64, sparse=True, coalesce=True, dtype=dtype))
    embedlab.distributed.register(ddp)
    own = torch.randn(1, 64, generator=torch.Generator().manual_seed(dist.get_rank())).to(dtype)
    ddp(torch.tensor([2])).backward(own)
    return own[0], ddp.module.weight.grad.to_dense()[2]


def mistakes():
    wrapped = DistributedDataParallel(Model())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        embedlab.convert(wrapped, sparse=True)
    found = {"late": (str(caught[0].message), wrapped.module.items.sparse)}
    unregistered = DistributedDataParallel(nn.Embedding(4, 2, sparse=True))
    try:
        unregistered(torch.tensor([1])).sum().backward()
    except RuntimeError as error:
        found["unregistered"] = str(error)
    return found


def refuse(*_):
    raise RuntimeError(REFUSAL)


WAYS = "plain", "uncoalesced", "no_sync", "unused", "view", "static", "join", "compiled"

if __name__ == "__main__":
    folder, rank, ranks = Path(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=ranks)
    library = torch.library.Library("c10d", "IMPL")
    library.impl("allreduce_", refuse, "SparseCPU")  # the only collective that takes sparse tensors
    results = {way: (train(way, sparse=True), train(way, sparse=False)) for way in WAYS}
    results |= {
        dtype: order_of_the_sum(getattr(torch, dtype)) for dtype in ("float32", "bfloat16", "float16")
    }
    torch.save(results | mistakes(), folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()
