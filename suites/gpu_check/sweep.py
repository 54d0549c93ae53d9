"""Times each choice in csrc/cuda/tuning.h against its default, and checks that no bit changes."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from suites import devices
from suites.catalog import registry
from suites.devices import Device
from suites.engine import bits
from suites.engine.trial import Trial, make_batches
from suites.gpu_check import tables, tuning
from suites.gpu_check.job import Job, Verdict, worker
from suites.gpu_check.ledger import Work, Wrong, work_through
from suites.inputs import workloads as w
from suites.model.cases import Case, Option, Workload
from suites.model.errors import Skipped
from suites.model.measurement import Row

KNOBS = {
    "window": (8, 16, 32, 64, 128),
    "slice_bytes": (0, 32 << 10, 512 << 10, 1 << 30),
    "prefetch": (0,),
    "fold_levels": (0,),
    "busy_threads": (128, 2048),
    "threads": (64, 256),
    "merge_limit": (0, 65536),
    "sparing_bytes": (0, 1 << 30),
    "line_limit": (0,),
    "direct_work": (0,),
    "wide": (1,),
}
_LOOKUP_KNOBS = {"prefetch", "fold_levels", "threads", "wide", "batch"}  # a sum reads all but "prefetch"
_TURNS = 9

Setting = tuple[str, int]  # a knob and its value


def run(job: Job) -> Verdict:
    table = job.out / "sweep.csv"
    verdict = work_through(job, worker("sweep", table, job.code))
    speedups = defaultdict(list)
    for row in tables.read(table):
        if row.get("code") == job.code and row["gpu"] == job.gpu.model:
            speedups[f"{row['knob']}={row['value']}"].append(
                float(row["default_seconds"]) / float(row["seconds"])
            )
    for setting, ratios in speedups.items():
        mean, spread = statistics.geometric_mean(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        job.say(f"{setting:24} {mean:.2f}x the default's speed ({spread} in {len(ratios)} cases)")
    return verdict


def cases(device_bytes: int) -> list[Case]:
    """The most valuable first."""
    recsys = w.recsys("cuda", device_bytes)
    ragged = w.ragged(recsys)
    calls: list[tuple[str, Workload, str, dict[str, Option]]] = [
        ("embedding", w.GPT2, "backward", {}),
        ("embedding_bag", recsys, "forward", {"mode": "sum"}),
        ("embedding_bag", recsys, "backward", {"mode": "sum"}),
        ("embedding", w.NARROW, "backward", {}),
        ("scatter_add", w.hot_row("cuda", device_bytes), "forward", {"layout": "rows"}),
        ("index_add", w.moe_combine("cuda"), "forward", {"layout": "routed"}),
        ("embedding", w.LLM, "backward", {}),
        ("embedding", w.TOKEN_TYPE, "backward", {}),
        ("gather", w.SQUARE, "backward", {"layout": "dim0"}),
        ("gather", w.SQUARE, "backward", {"layout": "dim1"}),
        ("embedding_bag", w.NARROW, "forward", {"mode": "sum"}),
        ("embedding_bag", ragged, "forward", {"mode": "mean"}),
        ("embedding_bag", recsys, "forward", {"mode": "max"}),
        ("embedding", w.GPT2, "forward", {}),
        ("embedding_bag", w.TINY_5, "backward", {"mode": "sum"}),
        ("embedding", w.TINY, "backward", {}),
        ("gather", w.SQUARE, "backward", {"layout": "rows"}),
        ("gather", w.SQUARE_SKEWED, "backward", {"layout": "dim0"}),
        ("gather", w.LOGITS, "backward", {"layout": "column"}),
        ("gather", w.SQUARE, "forward", {"layout": "dim0"}),
        ("embedding", recsys, "backward", {}),
        ("embedding_bag", ragged, "backward", {"mode": "mean"}),
        ("embedding_bag", recsys, "backward", {"mode": "max"}),
        ("embedding", w.LLM, "forward", {}),
        *(("embedding", load, "backward", {}) for load in (*w.SCALING, w.SCALING_WIDE)),
    ]
    return [
        Case(op, load, phase, dtype, options=options)
        for dtype in ("float32", "bfloat16")
        for op, load, phase, options in calls
    ]


def work(table: str, code: str) -> Work:
    registry.load()
    gpu = devices.get("cuda:0")
    gpu.open()
    settings = [(knob, value) for knob, values in KNOBS.items() for value in values]
    settings += [("batch", batch) for batch in tuning.BATCHES]
    return {
        case.id: partial(_sweep, gpu, case, [s for s in settings if _reads(case, s[0])], Path(table), code)
        for case in cases(gpu.memory_bytes)
    }


def _reads(case: Case, knob: str) -> bool:
    sums = case.phase == "backward" or case.suite in ("index_add", "scatter_add")
    return knob != "prefetch" if sums else knob in _LOOKUP_KNOBS


def _sweep(gpu: Device, case: Case, settings: Sequence[Setting], table: Path, code: str) -> None:
    try:
        impl, device = registry.IMPLEMENTATIONS[case.suite]["embedlab"], torch.device(gpu.name)
        trial = Trial(impl, make_batches(case, device, 1), device)
        expected = list(bits.parts(trial.result()))
        rows = [_measure(gpu, trial, expected, setting) for setting in settings]
    except torch.OutOfMemoryError:
        raise Skipped("it does not fit this GPU's memory") from None
    tables.append(table, [{"gpu": gpu.model, "case": case.id, **row, "code": code} for row in rows])
    if changed := [f"{row['knob']}={row['value']}" for row in rows if not row["same_bits"]]:
        raise Wrong(f"the bits changed with {', '.join(changed)}")


def _measure(gpu: Device, trial: Trial, expected: list[torch.Tensor], setting: Setting) -> Row:
    """The setting takes turns with the default, so that both meet the same clocks."""
    # The next call gets this result's memory, and must not pass by leaving it as it is.
    trial.result()[0].fill_(torch.nan)
    with tuning.tuned(*setting):
        same_bits = bits.difference(expected, trial.result()) is None  # also the warm-up
    default, changed = [], []
    for _ in range(_TURNS):
        default.append(gpu.sample(trial, 1, watched=False).seconds)
        with tuning.tuned(*setting):
            changed.append(gpu.sample(trial, 1, watched=False).seconds)
    times = {"seconds": statistics.median(changed), "default_seconds": statistics.median(default)}
    return {"knob": setting[0], "value": setting[1], **times, "same_bits": same_bits}
