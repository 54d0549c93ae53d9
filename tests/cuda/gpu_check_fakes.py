"""Stands in for each program that scripts/gpu-check starts: `gpu_check_fakes.py PROGRAM ARGUMENT...`.

$FAULTS names what goes wrong, and each call is noted in $CALLS.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

from tests.cuda.gpu_check.ledger import Ledger

FAULTS = os.environ["FAULTS"].split()
CASES = ("first", "second", "third")
program, *arguments = sys.argv[1:]


def after(flag):
    return [arguments[place + 1] for place, word in enumerate(arguments) if word == flag]


def go(moment):
    """Whatever $FAULTS plans for this moment. A name in it matches by its start."""
    for kind, _, name in (fault.partition(":") for fault in FAULTS):
        if name and moment.startswith(name):
            if kind == "hang":
                time.sleep(600)
            if kind == "crash":
                os._exit(139)
            if kind == "raise":
                raise RuntimeError("CUDA error: planted")


def tool():
    trial = "-c" in arguments
    if "unsupported" in FAULTS:
        print("==ERROR== ERR_NVGPUCTRPERM" if program == "ncu" else "========= Error: Device not supported")
    if trial and "silent" not in FAULTS:
        print("sum 3")
    if trial:
        return 0
    if "race" in FAULTS:
        print("========= Error: Race reported between Write access at kernel in sort.cuh:1")
    work = {case: partial(go, case) for case in CASES}
    status = Ledger.inherited().run_each(work, most=1 if program == "ncu" else None)
    if program == "ncu" and "no-counters" not in FAULTS:
        table = '"ID","Kernel Name","Metric Name","Metric Value"\n"0","copy<a, b>","Duration","1,024"\n'
        Path(after("--log-file")[0]).write_text(f"==PROF== Connected\n{table}")
    return status


def suite():
    import pyarrow as pa
    import pyarrow.parquet as pq

    from suites import store
    from tests.cuda.gpu_check.timings import GOAL_CASES, STEP_CASES

    if "--list" in arguments:
        groups = [STEP_CASES] if "fbgemm" in " ".join(arguments) else GOAL_CASES
        print("\n".join(f"{case}  torch,embedlab" for group in groups for case in group))
        return 0
    out, run_id, rows = Path(after("--out")[0]), store.new_run_id(), []
    kernels = {"name": ["copy", "aten::empty"], "kind": ["kernel", "op"], "launches": [1, 1]}
    (out / "profile").mkdir()
    pq.write_table(pa.table(kernels | {"self_time_s": [1.0, 1.0]}), out / "profile/kernels.parquet")
    for case in after("-k"):
        go(case)
        row = {"run_id": run_id, "suite": case.partition("/")[0], "case": case, "impl": "embedlab"}
        row |= {"status": "wrong" if "wrong" in FAULTS else "ok", "device_name": os.environ["GPU"]}
        rows.append(row | {"profile_path": "profile" if "--profile" in arguments else None})
        store.write(out / f"{run_id}.parquet", rows)
    return 0


def sweep():
    table = Path(arguments[-1])
    with table.open("a", buffering=1) as file:
        for case in CASES[len(table.read_text().split()) :]:
            print(case, file=file)
            go(case)


def python():
    (module,) = after("-m")
    if module == "pytest" and "TESTS" in os.environ:
        options = [word for word in arguments if not word.startswith("tests/")]
        os.execv(sys.executable, [sys.executable, *options, os.environ["TESTS"]])
    if module == "pytest":
        return Ledger.inherited().run_each({case: partial(go, f"test-{case}") for case in CASES})
    return {"suites.run": suite, "tests.cuda.sweep": sweep}.get(module, lambda: go(arguments[-1]))()


with Path(os.environ["CALLS"]).open("a") as calls:
    print(program, *arguments, os.environ.get("TORCH_CUDA_ARCH_LIST", ""), file=calls)
sys.exit(python() if program == "python" else tool())
