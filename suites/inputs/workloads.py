"""The presets' tables and indices. Each op's module lists which cases use them."""

from dataclasses import replace

from suites.model.cases import Workload

SMALL = Workload("small", 2_000, 48, 4_096, zipf=1.05, bag_size=16, ragged=True)
SMALL_GATHER = Workload("small-square", 256, 96, 256)

TINY_5 = Workload("tiny-5", 1_000, 100, 5, bag_size=2)
TINY = Workload("tiny-4096", 1_000, 100, 4_096)
# Like English text in GPT-2 tokens: some 2,800 distinct ids in a batch, the hottest an eighth of it.
GPT2 = Workload("gpt2", 50_257, 768, 16_384, zipf=1.03, support=5_200)
LLM = replace(GPT2, name="llm", rows=128_256, dim=4_096)
TOKEN_TYPE = Workload("token-type", 2, 768, 16_384)
NARROW = Workload("narrow", 100_000, 16, 262_144, zipf=1.05)
NARROW_UNIFORM = replace(NARROW, name="narrow-uniform", zipf=None)

# One axis at a time, from a common base.
_BASE = Workload("scale-base", 20_000, 64, 32_768)
SCALING = (
    _BASE,
    replace(_BASE, name="scale-hot-row", hot_share=1.0),
    replace(_BASE, name="scale-10x-lookups", lookups=10 * _BASE.lookups),
    replace(_BASE, name="scale-10x-rows", rows=10 * _BASE.rows),
)
SCALING_WIDE = replace(_BASE, name="scale-4x-width", dim=4 * _BASE.dim)

SQUARE = Workload("square", 4_096, 1_024, 4_096)
SQUARE_SKEWED = replace(SQUARE, name="square-skewed", zipf=1.05)
LOGITS = Workload("logits", 4_096, 30_000, 4_096, zipf=1.05)

# Nodes, features and edges of about ogbn-arxiv's size. The busiest node has some 1% of the edges.
GRAPH = Workload("graph", 170_000, 128, 1_200_000, zipf=0.75)
SMALL_GRAPH = replace(GRAPH, name="small-graph", rows=300, dim=20, lookups=2_100)
# Tokens, their width, and tokens x k choices among the experts.
EXPERTS = 64
ROUTING = Workload("routing", 4_096, 1_024, 4_096 * 8)
SMALL_ROUTING = Workload("small-routing", 128, 24, 128 * 4)

_LARGE_GPU_BYTES = 22e9  # a 24 GB card holds the large table, two gradients and the workers' contexts


def recsys(device_type: str, device_bytes: int | None = None) -> Workload:
    if device_type == "cpu":
        return Workload("recsys", 1_000_000, 64, 131_072, zipf=1.05)
    if device_bytes and device_bytes < _LARGE_GPU_BYTES:
        return Workload("recsys-medium", 4_000_000, 128, 1_048_576, zipf=1.05)
    return Workload("recsys-large", 10_000_000, 128, 2_097_152, zipf=1.05)


def ragged(load: Workload) -> Workload:
    return replace(load, name=f"{load.name}-ragged", zipf=1.15, ragged=True)


def tables(device_type: str, device_bytes: int | None = None) -> list[Workload]:
    """Every workload of the full preset that looks up rows."""
    large = recsys(device_type, device_bytes)
    loads = [TINY, GPT2, TOKEN_TYPE, NARROW, NARROW_UNIFORM, large, ragged(large)]
    return [*loads, LLM] if device_type == "cuda" else loads


def recsys_ragged(device_type: str) -> Workload:
    return ragged(recsys(device_type))
