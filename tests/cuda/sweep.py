"""Times each choice in csrc/cuda/tuning.h against the default, and checks that no bit changes."""

import argparse
import csv
import statistics
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from tests.cuda import backends, cases

KNOBS = {
    "threads": (64, 256),
    "window": (8, 32, 64),
    "merge_limit": (0, 65536),
    "direct_work": (0,),
    "line_limit": (0,),
    "sparing_bytes": (0, 1 << 30),
    "wide": (1,),
}
BATCHES = (4, 12)


def gpu_seconds(work):
    flush, samples = torch.empty(256 << 20, dtype=torch.uint8, device="cuda"), []
    for _ in range(9):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush.zero_()
        torch.cuda._sleep(1_000_000)  # the host queues the work meanwhile, so launch gaps are not timed
        start.record()
        work()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1000)
    return statistics.median(samples)


def host_seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


@contextmanager
def applied(target, kernels, name, value):
    with backends.using(target, batch=value) if name == "batch" else kernels.tuned(name, value):
        yield


def measure(problem):
    """The seconds of each phase, and the results. Getting those first is also the warm-up."""
    results, output = cases.raw_bytes(problem.results()), problem.forward()
    seconds = gpu_seconds if problem.device == "cuda" else host_seconds
    return {
        "forward": seconds(problem.forward),
        "backward": seconds(partial(problem.backward, output)),
    }, results


def sweep(target, chosen):
    settings = [(name, value) for name, values in KNOBS.items() for value in values]
    settings += [("batch", batch) for batch in BATCHES if target == "cuda"]
    with backends.using(target) as kernels:
        for case in chosen:
            problem = cases.Problem(case, kernels.device)
            default, expected = measure(problem)
            for name, value in settings:
                with applied(target, kernels, name, value):
                    times, results = measure(problem)
                same = all(map(torch.equal, results, expected))
                for phase, seconds in times.items():
                    yield {
                        "case": str(case),
                        "phase": phase,
                        "knob": name,
                        "value": value,
                        "seconds": seconds,
                        "default_seconds": default[phase],
                        "same_bits": same,
                    }


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.cuda.sweep", description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file to write")
    parser.add_argument("--emulated", action="store_true", help="rehearse on the CPU; the times mean nothing")
    args = parser.parse_args(argv)
    if not args.emulated and not torch.cuda.is_available():
        parser.error("no GPU is visible")

    rehearsal = [cases.SMALL[0], cases.SMALL[8], cases.SMALL[11]]
    changed, ratios = set(), {}
    with args.out.open("w", newline="", buffering=1) as file:  # by lines, to survive a timeout
        writer = csv.writer(file)
        for row in sweep("emulated", rehearsal) if args.emulated else sweep("cuda", cases.LARGE):
            if not ratios:
                writer.writerow(row)
            writer.writerow(row.values())
            setting = f"{row['knob']}={row['value']}"
            ratios.setdefault(setting, []).append(row["default_seconds"] / row["seconds"])
            if not row["same_bits"]:
                changed.add(f"{setting} changed the bits of {row['case']}")
    for setting, speedups in ratios.items():
        mean, low, high = statistics.geometric_mean(speedups), min(speedups), max(speedups)
        print(f"{setting:26} {mean:.2f}x the default's speed ({low:.2f} to {high:.2f})")
    print("\n".join(sorted(changed)) or "No setting changed a bit.")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main())
