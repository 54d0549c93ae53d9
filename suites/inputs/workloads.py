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

# For the gate: its rows miss a core's caches, and a call is still short.
UNCACHED = Workload("uncached", 250_000, 64, 65_536)
UNCACHED_ELEMENTS = replace(UNCACHED, name="uncached-elements", lookups=8_192)  # each picks a row's worth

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
VECTOR = Workload("vector", 1_000_000, 1, 2_000_000)
SCORES = Workload("top-8-of-64", 65_536, 64, 65_536 * 8)
LOGITS = Workload("logits", 4_096, 30_000, 4_096, zipf=1.05)

# Nodes, features and edges of about ogbn-arxiv's size. The busiest node has some 1% of the edges.
GRAPH = Workload("graph", 170_000, 128, 1_200_000, zipf=0.75)
LAYER_GRAPH = Workload("layer-graph", 100_000, 64, 1_000_000)
SMALL_GRAPH = replace(GRAPH, name="small-graph", rows=300, dim=20, lookups=2_100)
# Tokens, their width, and tokens x k choices among the experts.
EXPERTS = 64
ROUTING = Workload("routing", 4_096, 1_024, 4_096 * 8)
SMALL_ROUTING = Workload("small-routing", 128, 24, 128 * 4)

# The tables of the Criteo Kaggle set, by their distinct values.
_CRITEO_ROWS = (
    *(1_460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5_683, 8_351_593, 3_194),
    *(27, 14_992, 5_461_306, 10, 5_652, 2_173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572),
)
TOKENS = Workload("tokens", 32_000, 512, 2_048, zipf=1.05, bag_size=1, calls=8)
SMALL_TOKENS = replace(TOKENS, name="small-tokens", rows=2_000, dim=48, lookups=128, calls=3)

_LARGE_GPU_BYTES = 22e9  # a 24 GB card holds the large table, two gradients and the workers' contexts


def printable(name: str) -> str:
    """A user's text as part of a workload's name, which is one part of a case's id."""
    return "".join(c if c.isprintable() and c != "/" else "_" for c in name)


def recsys(device_type: str, device_bytes: int | None = None) -> Workload:
    if device_type == "cpu":
        return Workload("recsys", 1_000_000, 64, 131_072, zipf=1.05)
    if device_bytes and device_bytes < _LARGE_GPU_BYTES:
        return Workload("recsys-medium", 4_000_000, 128, 1_048_576, zipf=1.05)
    return Workload("recsys-large", 10_000_000, 128, 2_097_152, zipf=1.05)


def hot_row(device_type: str, device_bytes: int | None = None) -> Workload:
    """Half of all indices name one row. Atomic adds contend for it, and a serial sum waits for it."""
    load = Workload("hot-row", 50_000, 128, 250_000, hot_share=0.5)
    if device_type == "cpu":
        return load
    if device_bytes and device_bytes < _LARGE_GPU_BYTES:
        return replace(load, name="hot-row-medium", rows=250_000, lookups=2_000_000)
    return replace(load, name="hot-row-large", rows=1_000_000, lookups=8_000_000)


def moe_combine(device_type: str) -> Workload:
    """Each token sums the outputs of its 8 experts. A GPU takes a language model's tokens and width."""
    if device_type == "cpu":
        return Workload("moe-combine", 2_048, 1_024, 2_048 * 8)
    return Workload("moe-combine-large", 8_192, LLM.dim, 8_192 * 8)


def ragged(load: Workload) -> Workload:
    return replace(load, name=f"{load.name}-ragged", zipf=1.15, ragged=True)


def tables(device_type: str, device_bytes: int | None = None) -> list[Workload]:
    """Every workload of the full preset that looks up rows."""
    large = recsys(device_type, device_bytes)
    loads = [TINY, GPT2, TOKEN_TYPE, NARROW, NARROW_UNIFORM, large, ragged(large)]
    return [*loads, LLM] if device_type == "cuda" else loads


def criteo(name: str, most_rows: int, dim: int, batch: int, bag_size: int) -> Workload:
    sizes = (min(rows, most_rows) for rows in _CRITEO_ROWS)
    each = [Workload(name, rows, dim, batch * bag_size, zipf=1.05, bag_size=bag_size) for rows in sizes]
    return Workload.of_tables(name, each)


def training_steps(preset: str, device_type: str) -> list[tuple[Workload, str]]:
    """Workloads, each with an optimizer. A GPU takes batches eight times as large."""
    if preset == "smoke":
        return [(SMALL, "adagrad"), (criteo("small-criteo", 500, 8, 32, 2), "sgd"), (SMALL_TOKENS, "sgd")]
    scale, suffix = (1, "") if device_type == "cpu" else (8, "-large-batch")
    one_hot = criteo(f"criteo-one-hot{suffix}", 300_000, 16, 2_048 * scale, 1)
    multi_hot = criteo(f"criteo-multi-hot{suffix}", 300_000, 32, 2_048 * scale, 8)
    single = recsys("cpu")
    single = replace(single, name=f"{single.name}{suffix}", lookups=single.lookups * scale)
    listed = [(one_hot, "sgd"), (multi_hot, "adagrad"), (single, "adagrad"), (single, "sgd"), (TOKENS, "sgd")]
    return listed + ([(one_hot, "adagrad"), (multi_hot, "sgd")] if preset == "full" else [])
