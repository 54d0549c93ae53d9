"""The speed goals for an H100, and the default preset's cases that gpu-check times for them."""

from suites.inputs import workloads
from suites.results.targets import ADDS, BAG_STEPS, Target

_BACKWARD = "sparse == '' and phase == 'backward'"
_HOT_ROW = "workload.str.startswith('hot-row')"
_COMBINE = "workload.str.startswith('moe-combine')"
_COPIES = "suite in ('embedding', 'gather') and phase == 'forward'"
_SUMS = f"({ADDS}) or ({_BACKWARD})"

TARGETS = [
    Target("backward, over stock's deterministic", _BACKWARD, "deterministic", 2),
    Target("skewed backward, over the best atomic", f"{_BACKWARD} and hottest_share > 0.01", "atomic", 1),
    Target("hot row, over stock's deterministic: worst", _HOT_ROW, "deterministic", 2, min),
    Target("hot row, over the best atomic: worst", _HOT_ROW, "atomic", 1, min),
    Target("experts' combine, over stock's deterministic: worst", _COMBINE, "deterministic", 2, min),
    Target("experts' combine, over the best atomic: worst", _COMBINE, "atomic", 1, min),
    Target("sums under `enable()`, over stock's deterministic", _SUMS, "deterministic", 2, ours="enabled"),
    Target("`enable()`, over our own functions: worst", "is_op", "ours", 0.95, min, "enabled"),
    Target("bag forward", "suite == 'embedding_bag' and phase == 'forward'", "stock", 1.5),
    Target("embedding and gather forward: worst", _COPIES, "stock", 0.95, min),
    Target("the same, on narrow rows", f"{_COPIES} and workload == 'narrow'", "stock", 1),
    Target("over 256 MB, share of copy bandwidth: worst", "floor_bytes > 256e6", "copy", 0.8, min),
    Target("a training step, over FBGEMM's fused one", BAG_STEPS, "fused", 1.5),
    Target("a training step, over stock's sparse one", BAG_STEPS, "stock", 2),
]

OP_IMPLS = ["torch", "torch-deterministic", "torch-index-add"]
OP_IMPLS += ["embedlab", "embedlab-enable", "embedlab-index-add"]
STEP_IMPLS = ["torch-sparse", "embedlab-sparse", "fbgemm"]
STEP_CASES = [
    f"training_step/{load.name}/op=embedding_bag,optimizer={optimizer}/step/float32/int64"
    for load, optimizer in workloads.training_steps("default", "cuda")
    if load.calls == 1
]


def op_cases(device_bytes: int) -> list[str]:
    """In running order. The time may run out, so the first seven reach every goal."""
    recsys, hot_row = (load("cuda", device_bytes).name for load in (workloads.recsys, workloads.hot_row))
    combine = workloads.moe_combine("cuda").name
    return [
        "embedding/gpt2/backward/float32/int64",
        "embedding/gpt2/forward/float32/int64",
        "embedding/narrow/forward/float32/int64",
        "embedding_bag/narrow/mode=sum/forward/float32/int64",
        "gather/square-skewed/layout=dim0/backward/float32/int64",
        f"scatter_add/{combine}/layout=routed/forward/bfloat16/int64",
        f"scatter_add/{hot_row}/layout=rows/forward/float32/int64",
        "embedding_bag/narrow/mode=sum/backward/float32/int64",
        "embedding/gpt2/backward/bfloat16/int64",
        "embedding/narrow/backward/float32/int64",
        "gather/square/layout=dim0/forward/float32/int64",
        "gather/square/layout=dim0/backward/float32/int64",
        "gather/square/layout=dim1/backward/float32/int64",
        "gather/logits/layout=column/backward/float32/int64",
        "index_select/routing/layout=routed/forward/float32/int64",
        "index_select/routing/layout=routed/backward/float32/int64",
        f"index_add/{combine}/layout=routed/forward/bfloat16/int64",
        f"embedding/{hot_row}/backward/float32/int64",
        f"embedding_bag/{recsys}/mode=sum/forward/bfloat16/int64",
        f"embedding_bag/{recsys}/mode=sum/backward/bfloat16/int64",
    ]
