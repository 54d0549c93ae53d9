"""Stands in for each program that gpu-check starts: `gpu_check_fakes.py PROGRAM ARGUMENT...`.

$FAULTS names what goes wrong, and each call is noted in $CALLS.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

from suites.gpu_check.ledger import Ledger, Wrong

FAULTS = os.environ["FAULTS"].split()
CASES = ("first", "second", "third")
program, *arguments = sys.argv[1:]


def after(flag):
    return [arguments[place + 1] for place, word in enumerate(arguments) if word == flag]


def note(*words):
    with Path(os.environ["CALLS"]).open("a") as calls:
        print(*words, file=calls)


def go(moment):
    """Whatever $FAULTS plans for this moment. A name in it matches by its start."""
    for kind, _, name in (fault.partition(":") for fault in FAULTS):
        if name and moment.startswith(name):
            if kind == "hang":
                note("hanging")
                time.sleep(600)
            if kind == "crash":
                os._exit(139)
            if kind == "wrong":
                raise Wrong("planted")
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


def python():
    if "pytest" in arguments and "TESTS" in os.environ:
        options = [word for word in arguments if not word.startswith("tests/")]
        os.execv(sys.executable, [sys.executable, *options, os.environ["TESTS"]])
    if "build" in arguments:
        return go("build")
    return Ledger.inherited().run_each({case: partial(go, case) for case in CASES})


note(program, *arguments)
sys.exit(python() if program == "python" else tool())
