"""Whole steps of other libraries' models, unchanged, compiled under embedlab.enable().

    python -m benchmarks.public_models [--nodes N] [--edges N] [--width N] [--skew S] [MODEL ...]

It prints each way's time, peak memory and distinct results on a CPU, and exits 1 if a target is missed. The
graph layers need torch_geometric, and the mixture of experts needs transformers.
"""

import argparse
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

import embedlab
from suites.devices import allocator
from suites.devices.cpu import Cpu
from suites.engine import bits

Step = Callable[[], Sequence[Tensor]]

TURNS, REPEATS = 15, 5
OVER_STOCK, OVER_BEST = 3, 1.2  # the targets for the graph layers, as geometric means
STOCK, SPARSE, COMPILED, OURS = "stock", "sparse matrix", "stock, compiled", "enable(), compiled"
LAYERS = {
    "gcn": lambda nn, width: nn.GCNConv(width, width),
    "sage-mean": lambda nn, width: nn.SAGEConv(width, width),
    "sage-max": lambda nn, width: nn.SAGEConv(width, width, aggr="max"),
    "gat": lambda nn, width: nn.GATConv(width, width // 4, heads=4),
}


def ways(step: Callable[[Any], Sequence[Tensor]], model: torch.nn.Module) -> dict[str, Step]:
    torch._dynamo.reset()
    compiled = torch.compile(model)

    def run(module: Any, enabled: bool) -> Sequence[Tensor]:
        with embedlab.enabled() if enabled else nullcontext():
            return step(module)

    return {
        STOCK: partial(run, model, False),
        "enable()": partial(run, model, True),
        COMPILED: partial(run, compiled, False),
        OURS: partial(run, compiled, True),
    }


def graph_layer(name: str, asked: argparse.Namespace) -> dict[str, Step]:
    import torch_geometric

    layer = LAYERS[name](torch_geometric.nn, asked.width)
    x, upstream = (
        torch.randn(asked.nodes, asked.width, requires_grad=True),
        torch.randn(asked.nodes, asked.width),
    )
    edges = torch.randperm(asked.nodes)[(torch.rand(2, asked.edges) ** asked.skew * asked.nodes).long()]
    matrix = torch_geometric.utils.to_torch_csr_tensor(edges.flip(0), size=(asked.nodes, asked.nodes))

    def step(module: Any, graph: Tensor = edges) -> Sequence[Tensor]:
        out = module(x, graph)
        return out, *torch.autograd.grad(out, [x, *layer.parameters()], upstream)

    return ways(step, layer) | {SPARSE: partial(step, layer, matrix)}


def mixture_of_experts() -> dict[str, Step]:
    import transformers

    sizes: dict[str, Any] = {
        "vocab_size": 4096,
        "hidden_size": 128,
        "moe_intermediate_size": 64,
        "head_dim": 32,
    }
    counts: dict[str, Any] = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Qwen3MoeConfig(num_experts=8, num_experts_per_tok=4, **sizes, **counts)
    model, tokens = transformers.Qwen3MoeForCausalLM(config), torch.randint(4096, (4, 256))

    def step(module: Any) -> Sequence[Tensor]:
        loss = module(input_ids=tokens, labels=tokens, use_cache=False).loss
        return loss, *torch.autograd.grad(loss, list(model.parameters()))

    return ways(step, model)


def race(name: str, steps: dict[str, Step]) -> tuple[dict[str, float], list[str]]:
    """Our speed over each other way, as the median of turns, and what we missed."""
    results = {way: len({bits.digest(list(step())) for _ in range(REPEATS)}) for way, step in steps.items()}
    peaks = {way: Cpu().peak_bytes(step) for way, step in steps.items()}
    times: dict[str, list[float]] = {way: [] for way in steps}
    for _ in range(TURNS):
        for way, step in steps.items():
            start = time.perf_counter()
            step()
            times[way].append(time.perf_counter() - start)
    leads = {
        way: statistics.median(a / b for a, b in zip(times[way], times[OURS], strict=True)) for way in steps
    }
    for way in steps:
        cost = f"{statistics.median(times[way]) * 1e3:8.1f} {peaks[way] / 1e6:9.0f} {results[way]:9}"
        print(f"{name:10} {way:19}{cost} {leads[way]:9.2f}x", flush=True)
    missed = {
        "its bits do not repeat": results[OURS] > 1,
        "it is slower than when compiled on stock": leads[COMPILED] < 1,
        "its peak is not below stock's": name in LAYERS and peaks[OURS] >= peaks[STOCK],
    }
    return leads, [f"{name}: {what}." for what, happened in missed.items() if happened]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"{', '.join(LAYERS)} or moe; by default all"
    )
    parser.add_argument("--nodes", type=int, default=30_000)
    parser.add_argument("--edges", type=int, default=400_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--skew", type=float, default=1, help="1 draws nodes evenly, and more favours a few")
    asked = parser.parse_args()
    if unknown := set(asked.models) - {*LAYERS, "moe"}:
        parser.error(f"there is no model named {min(unknown)}")
    if allocator.can_retain() and not allocator.is_retained():
        os.execve(sys.executable, sys.orig_argv, allocator.environment("retained"))
    warnings.simplefilter("ignore")
    torch.manual_seed(0)

    print(f"{'Model':10} {'Way':19}{'ms':>8} {'Peak, MB':>9} {'Results':>9} {'Our speed':>10}")
    layers, misses = [], []
    for name in asked.models or [*LAYERS, "moe"]:
        leads, missed = race(name, graph_layer(name, asked) if name in LAYERS else mixture_of_experts())
        layers += [leads] if name in LAYERS else []
        misses += missed
    for rivals, target in (([STOCK], OVER_STOCK), ([STOCK, SPARSE], OVER_BEST)) if layers else ():
        mean = statistics.geometric_mean(min(leads[rival] for rival in rivals) for leads in layers)
        rival = " and ".join(rivals) if len(rivals) == 1 else f"the better of {' and '.join(rivals)}"
        print(f"The graph layers run at {mean:.2f}x {rival}, as a geometric mean. The target is {target}x.")
        misses += [f"The graph layers miss {target}x {rival}."] if mean < target else []
    print(*misses, sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
