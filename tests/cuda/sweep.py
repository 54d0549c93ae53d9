"""Times each choice in csrc/cuda/tuning.h against the default, and checks that no bit changes.

It runs on the benchmark suite's workloads, most valuable first. If OUT exists, it adds the missing rows.
"""

import argparse
import csv
import statistics
import sys
import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import torch

import embedlab
from suites.inputs import seeded
from suites.inputs import workloads as w
from suites.model.cases import Case
from tests.cuda import backends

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
BATCHES = (4, 12)  # values of EMBEDLAB_BATCH, each a build of its own
# A forward reads no other knob, and a backward reads all but "prefetch".
FORWARD_KNOBS = {"prefetch", "fold_levels", "threads", "wide", "batch"}
COLUMNS = ["gpu", "case", "knob", "value", "seconds", "default_seconds", "same_bits"]
GPU_TURNS = 9


def gpu_cases():
    recsys, ragged = w.recsys("cuda"), w.recsys_ragged("cuda")
    calls = [
        ("embedding", w.GPT2, "backward", {}),
        ("embedding_bag", recsys, "forward", {"mode": "sum"}),
        ("embedding_bag", recsys, "backward", {"mode": "sum"}),
        ("embedding", w.NARROW, "backward", {}),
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


def rehearsal_cases():
    return [
        Case("embedding", w.SMALL, "backward"),
        Case("embedding_bag", w.SMALL, "forward", options={"mode": "sum"}),
        Case("gather", w.SMALL_GATHER, "backward", options={"layout": "dim1"}),
    ]


def forward_of(case, table):
    """The case's forward call, on the first batch that the suite gives it."""
    load, layout = case.workload, case.options.get("layout")
    index = partial(seeded.index_tensor, index_dtype=case.index_dtype, device=table.device)
    if layout in ("dim0", "dim1", "column"):
        axis = int(layout != "dim0")
        shape = {"dim0": (load.lookups, load.dim), "dim1": table.shape, "column": (load.rows, 1)}[layout]
        drawn = seeded.draw(load, shape[0] * shape[1], table.shape[axis], "indices 0")
        return partial(embedlab.gather, table, axis, index(drawn).view(shape))
    batch = next(seeded.lookups(load))
    indices = index(batch.indices)
    if layout == "rows":
        return partial(embedlab.gather, table, 0, indices[:, None].expand(-1, load.dim))
    if case.suite == "embedding_bag":
        return partial(embedlab.embedding_bag, indices, table, index(batch.offsets), **case.options)
    return partial(embedlab.embedding, indices, table)


def work_of(case, device):
    """A function that runs the case's phase and returns its result."""
    table = seeded.values((case.workload.rows, case.workload.dim), case.dtype, device, "table")
    forward = forward_of(case, table.requires_grad_(case.phase == "backward"))
    if case.phase == "forward":
        return forward
    output = forward()
    upstream = seeded.values(output.shape, case.dtype, device, "upstream")
    return lambda: torch.autograd.grad(output, table, upstream, retain_graph=True)[0]


@cache
def hash_weights(device):
    return torch.from_numpy(seeded.bits(1 << 22, "hash").view("int64") | 1).to(device)


def fingerprint(work):
    """Hashes the result on its device, since a second copy of the largest ones may not fit there."""
    result = work()
    weights = hash_weights(result.device)
    pieces = result.view(-1).view(torch.int16).split(len(weights))
    sums = torch.stack([(piece * weights[: len(piece)]).sum() for piece in pieces]).tolist()
    result.fill_(torch.nan)  # the next call gets this memory, and must not pass by leaving it as it is
    return sums


def gpu_seconds(work):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.zeros(256 << 20, dtype=torch.uint8, device="cuda")  # flushes L2
    torch.cuda._sleep(2_000_000)  # the host queues the work meanwhile, so launch gaps are not timed
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def host_seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(target, kernels, case, settings):
    """Yields a row for each setting. It takes turns with the default, so that both meet the same clocks."""
    on_gpu = target == "cuda"
    gpu = torch.cuda.get_device_name() if on_gpu else target
    seconds, turns = (gpu_seconds, GPU_TURNS) if on_gpu else (host_seconds, 1)
    work = work_of(case, kernels.device)
    expected = fingerprint(work)
    for knob, value in settings:
        applied = partial(backends.using, target) if knob == "batch" else partial(kernels.tuned, knob)
        with applied(value):
            same_bits = fingerprint(work) == expected  # also the warm-up
        default, changed = [], []
        for _ in range(turns):
            default.append(seconds(work))
            with applied(value):
                changed.append(seconds(work))
        yield [gpu, case.id, knob, value, statistics.median(changed), statistics.median(default), same_bits]


def sweep(target, done):
    """Yields the rows whose (case, knob, value) is not in `done`."""
    cases = gpu_cases() if target == "cuda" else rehearsal_cases()
    passes = [[(knob, value) for knob, values in KNOBS.items() for value in values]]
    if target == "cuda":  # last, because each may have to be built first
        passes += [[("batch", batch)] for batch in BATCHES]
    with backends.using(target) as kernels:
        for settings in passes:
            for case in cases:
                missing = [s for s in settings if matters(s[0], case) and (case.id, *s) not in done]
                try:
                    yield from measure(target, kernels, case, missing) if missing else ()
                except torch.OutOfMemoryError:
                    print(f"{case.id} does not fit this GPU's memory, and is left out.")


def matters(knob, case):
    return knob in FORWARD_KNOBS if case.phase == "forward" else knob != "prefetch"


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def prepare_file(path):
    """Leaves a header and whole lines. A killed run, or a copy of its file, may end within a line."""
    header = ",".join(COLUMNS).encode() + b"\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(0)
        text = file.read()
        if not header.startswith(text[: len(header)]):
            raise ValueError(f"{path} has other columns than {', '.join(COLUMNS)}. Name another file.")
        if not file.truncate(text.rfind(b"\n") + 1):
            file.write(header)


def report(rows):
    """Prints each setting's speed on each GPU. Returns whether all kept the bits."""
    speedups, changes = defaultdict(list), []
    for row in rows:
        setting = f"{row['knob']}={row['value']}"
        speedups[row["gpu"], setting].append(float(row["default_seconds"]) / float(row["seconds"]))
        if row["same_bits"] != "True":
            changes.append(f"{setting} changed the bits of {row['case']} on {row['gpu']}")
    for (gpu, setting), ratios in speedups.items():
        mean, spread = statistics.geometric_mean(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{gpu}: {setting:24} {mean:.2f}x the default's speed ({spread} in {len(ratios)} cases)")
    print("\n".join(changes) or "No setting changed a bit.")
    return not changes


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.cuda.sweep", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="the CSV file to write, or to go on with")
    parser.add_argument("--emulated", action="store_true", help="rehearse on the CPU; the times mean nothing")
    args = parser.parse_args(argv)
    if not args.emulated and not torch.cuda.is_available():
        parser.error("no GPU is visible. Add --emulated to rehearse on the CPU.")
    try:
        prepare_file(args.out)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    done = {(row["case"], row["knob"], int(row["value"])) for row in read_rows(args.out)}
    try:
        with args.out.open("a", newline="", buffering=1) as file:  # by lines, to survive a timeout
            csv.writer(file, lineterminator="\n").writerows(
                sweep("emulated" if args.emulated else "cuda", done)
            )
    finally:  # an interrupted run has figures too
        same_bits = report(read_rows(args.out))
    return 0 if same_bits else 1


if __name__ == "__main__":
    sys.exit(main())
