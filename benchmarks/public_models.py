"""Whole training steps of other libraries' models, unchanged: stock's ways to run them against ours.

    python -m benchmarks.public_models [--nodes N] [--edges N] [--width N] [--skew S] [MODEL ...]

It prints each way's time, peak memory and distinct results on a CPU, and then a summary. It exits 1 if a
target is missed. The models are from torch_geometric, transformers and TorchRec: see docs/performance.md.
"""

import argparse
import os
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import embedlab
from suites.catalog.ops.stock import deterministic
from suites.devices import allocator
from suites.devices.cpu import Cpu
from suites.engine import bits

Step = Callable[[], list[Tensor]]  # trains, and gives the parameters and their gradients
Ways = dict[str, Callable[[], Step]]  # each builds its model afresh

TURNS, RESTARTS = 15, 3
OVER_STOCK, OVER_BEST = 3, 1.2  # the targets for the graph networks, as geometric means
STOCK, FLAG, ENABLED, COMPILED = "stock", "deterministic flag", "enable()", "enable(), compiled"
CONVERTED = "convert(sparse=True)"
OURS = ENABLED, COMPILED, CONVERTED
CLASSES, BATCH, DENSE_FEATURES, BAG = 16, 2_048, 13, 4
TABLE_ROWS = [min(int(3 * 1.62**table), 200_000) for table in range(26)]
GRAPH_NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "gcn": ("GCN", {"cached": True}),
    "sage-mean": ("GraphSAGE", {}),
    "sage-max": ("GraphSAGE", {"aggr": "max"}),
    "gat": ("GAT", {"heads": 4}),
}


def trainer(
    model: nn.Module,
    loss: Callable[[Any], Tensor],
    optimizer: torch.optim.Optimizer,
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    compiled: bool = False,
) -> Step:
    module, parameters = torch.compile(model) if compiled else model, list(model.parameters())

    def step() -> list[Tensor]:
        with context():
            optimizer.zero_grad()
            loss(module).backward()
            optimizer.step()
        return [*parameters, *(each.grad for each in parameters if each.grad is not None)]

    return step


def usual_ways(build: Callable[..., Step]) -> Ways:
    return {
        STOCK: build,
        FLAG: partial(build, context=deterministic),
        "compiled": partial(build, compiled=True),
        ENABLED: partial(build, context=embedlab.enabled),
        COMPILED: partial(build, context=embedlab.enabled, compiled=True),
    }


def graph_network(name: str, asked: argparse.Namespace) -> Ways:
    import torch_geometric

    x, labels = torch.randn(asked.nodes, asked.width), torch.randint(CLASSES, (asked.nodes,))
    edges = torch.randperm(asked.nodes)[(torch.rand(2, asked.edges) ** asked.skew * asked.nodes).long()]
    matrix = torch_geometric.utils.to_torch_csr_tensor(edges.flip(0), size=(asked.nodes, asked.nodes))

    def build(graph: Tensor = edges, **how: Any) -> Step:
        kind, options = GRAPH_NETWORKS[name]
        model = getattr(torch_geometric.nn, kind)(asked.width, asked.width, 2, CLASSES, **options)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        return trainer(model, lambda net: functional.cross_entropy(net(x, graph), labels), optimizer, **how)

    return usual_ways(build) | {"sparse matrix": partial(build, matrix)}


def mixture_of_experts() -> Ways:
    import transformers

    sizes: dict[str, Any] = {
        "vocab_size": 4096,
        "hidden_size": 128,
        "moe_intermediate_size": 64,
        "head_dim": 32,
    }
    counts: dict[str, Any] = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3MoeConfig(num_experts=8, num_experts_per_tok=4, **sizes, **counts)
    tokens = torch.randint(4096, (4, 256))

    def loss(module: Any) -> Tensor:
        return module(input_ids=tokens, labels=tokens, use_cache=False).loss

    def build(**how: Any) -> Step:
        model = transformers.Qwen3MoeForCausalLM(config)
        return trainer(model, loss, torch.optim.AdamW(model.parameters(), fused=True), **how)

    return usual_ways(build)


def recommender(width: int) -> Ways:
    """Its tables take jagged input, and no way compiles it."""
    import torchrec
    from torchrec.models.dlrm import DLRM
    from torchrec.modules.fused_embedding_modules import fuse_embedding_optimizer

    names = [f"table{number}" for number in range(len(TABLE_ROWS))]
    ids = torch.cat([(rows ** torch.rand(BATCH * BAG)).long() - 1 for rows in TABLE_ROWS])
    features = torchrec.KeyedJaggedTensor(names, ids, lengths=torch.full((len(names) * BATCH,), BAG))
    dense, clicks = torch.randn(BATCH, DENSE_FEATURES), torch.randint(2, (BATCH, 1)).float()

    def loss(module: Any) -> Tensor:
        return functional.binary_cross_entropy_with_logits(module(dense, features), clicks)

    def build(tables: str = "dense", **how: Any) -> Step:
        configs = [
            torchrec.EmbeddingBagConfig(rows, width, name, feature_names=[name])
            for name, rows in zip(names, TABLE_ROWS, strict=True)
        ]
        model = DLRM(torchrec.EmbeddingBagCollection(configs), DENSE_FEATURES, [128, width], [256, 128, 1])
        layers = [*model.dense_arch.parameters(), *model.over_arch.parameters()]
        groups: list[dict[str, Any]] = [{"params": layers, "fused": True}]
        if tables == "fused":
            fuse_embedding_optimizer(model, torch.optim.Adagrad, {"lr": 0.01}, torch.device("cpu"))
        else:
            groups.append({"params": list(model.sparse_arch.parameters()), "fused": tables == "dense"})
        optimizer = torch.optim.Adagrad(groups, lr=0.01)
        if tables == "sparse":
            for bag in model.sparse_arch.embedding_bag_collection.embedding_bags.values():
                bag.sparse = True
        if tables == "converted":
            embedlab.convert(model, sparse=True)
            embedlab.optim.convert(optimizer)
        return trainer(model, loss, optimizer, **how)

    return {way: start for way, start in usual_ways(build).items() if "compiled" not in way} | {
        "sparse=True": partial(build, "sparse"),
        "FBGEMM, fused": partial(build, "fused"),
        CONVERTED: partial(build, "converted"),
    }


@dataclass(frozen=True)
class Timing:
    way: str
    seconds: float
    peak_bytes: int
    results: int  # how many different ones the restarts gave

    def __str__(self) -> str:
        return f"{self.seconds * 1e3:.0f} ms"


def race(ways: Ways) -> list[Timing]:
    """The median of turns, the quickest way first."""
    torch._dynamo.reset()
    steps: dict[str, Step] = {}
    digests: dict[str, set[str]] = {way: set() for way in ways}
    for way, build in [*ways.items()] * RESTARTS:
        torch.manual_seed(0)
        steps[way] = step = build()
        step()
        digests[way].add(bits.digest(step()))
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(TURNS):
        for way in random.sample([*ways], len(ways)):
            start = time.perf_counter()
            steps[way]()
            times[way].append(time.perf_counter() - start)
    found = [
        Timing(way, statistics.median(times[way]), Cpu().peak_bytes(step), len(digests[way]))
        for way, step in steps.items()
    ]
    return sorted(found, key=lambda timing: timing.seconds)


def summarise(races: dict[str, list[Timing]]) -> list[str]:
    """Prints the README's table, and gives the targets that are missed."""
    print("\n| Model | Stock | Deterministic flag | Best peer | embedlab | Over stock | Over the best peer |")
    print("|---" * 7 + "|")
    over_stock, over_peer, misses = [], [], []
    for name, timings in races.items():
        stock, flag = (next(each for each in timings if each.way == way) for way in (STOCK, FLAG))
        peer, ours = (next(each for each in timings if (each.way in OURS) == side) for side in (False, True))
        lead = stock.seconds / ours.seconds, peer.seconds / ours.seconds
        cells = name, stock, flag, f"{peer}, {peer.way}", f"{ours}, {ours.way}", *(f"{x:.2f}x" for x in lead)
        print(f"| {' | '.join(map(str, cells))} |")
        if name in GRAPH_NETWORKS:
            over_stock.append(lead[0])
            over_peer.append(lead[1])
        misses += [
            f"{name}: {each.way} does not repeat."
            for each in timings
            if each.way in OURS and each.results > 1
        ]
    if not over_stock:
        return misses
    for leads, rival, target in (
        (over_stock, "stock", OVER_STOCK),
        (over_peer, "their best peer", OVER_BEST),
    ):
        mean = statistics.geometric_mean(leads)
        print(f"The graph networks run at {mean:.2f}x {rival}, as a geometric mean. The target is {target}x.")
        if mean < target:
            misses.append(f"The graph networks miss {target}x {rival}.")
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    models = f"{', '.join(GRAPH_NETWORKS)}, moe or dlrm; by default all"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=models)
    parser.add_argument("--nodes", type=int, default=30_000)
    parser.add_argument("--edges", type=int, default=400_000)
    parser.add_argument("--width", type=int, default=64, help="of a graph's features, and of DLRM's tables")
    parser.add_argument("--skew", type=float, default=1, help="1 draws nodes evenly, and more favours a few")
    asked = parser.parse_args()
    known: dict[str, Callable[[], Ways]] = {
        name: partial(graph_network, name, asked) for name in GRAPH_NETWORKS
    }
    known |= {"moe": mixture_of_experts, "dlrm": partial(recommender, asked.width)}
    if unknown := set(asked.models) - set(known):
        parser.error(f"there is no model named {min(unknown)}")
    if allocator.can_retain() and not allocator.is_retained():
        os.execve(sys.executable, sys.orig_argv, allocator.environment("retained"))
    warnings.simplefilter("ignore")

    print(f"{'Model':10} {'Way':21}{'ms':>8} {'Peak, MB':>9} {'Results':>9}")
    races = {}
    for name in asked.models or known:
        torch.manual_seed(0)
        races[name] = race(known[name]())
        for each in races[name]:
            cost = f"{each.seconds * 1e3:8.1f} {each.peak_bytes / 1e6:9.0f} {each.results:9}"
            print(f"{name:10} {each.way:21}{cost}", flush=True)
    misses = summarise(races)
    print(*misses, sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
