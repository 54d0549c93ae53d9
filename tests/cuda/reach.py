"""Runs gpu-check's own checks on a stand-in GPU, and writes what each one launched there as JSON.

`python -m tests.cuda.reach FOLDER`. The GPU's Backend is generated from backend.h. It notes each call, and
passes it to the CPU kernels, which are quicker than the emulated ones.
"""

import ctypes
import json
import re
import sys
from functools import partial
from pathlib import Path

import embedlab
from embedlab import _native
from embedlab.build import cache, cuda, libraries

_PROGRAM = """#include <string>
#include "common/backend.h"
using namespace embedlab;
static const Backend* real;
static std::string calls, taken;
static struct Noting final : Backend {{
{methods}
}} noting;
EMBEDLAB_EXPORT void pass_to(embedlab_backend_getter get) {{ real = get(); }}
EMBEDLAB_EXPORT const char* take_calls() {{ taken = calls; calls.clear(); return taken.c_str(); }}
EMBEDLAB_EXPORT const Backend* embedlab_cuda_backend() {{ return &noting; }}
EMBEDLAB_EXPORT int64_t embedlab_cuda_tune(const char*, int64_t) {{ return 0; }}
"""


def backend_methods():
    """Each one's comment, result type, name and parameters. If one is missed, `Noting` does not compile."""
    source = (cache.CSRC / "common/backend.h").read_text().partition("class Backend {")[2]
    return re.findall(r"((?: *//.*\n)*) *virtual (\S+) (\w+)\(([^)]*)\) const = 0;", source)


def _override(result, name, parameters):
    types = [re.match(r"\s*((?:const )?[\w:]+[&*]*)", parameter)[1] for parameter in parameters.split(",")]
    declared = ", ".join(f"{kind} a{n}" for n, kind in enumerate(types))
    passed = ", ".join(f"a{n}" for n in range(len(types)))
    return (
        f'{result} {name}({declared}) const override {{ calls += "{name} "; return real->{name}({passed}); }}'
    )


def noting_backend(folder):
    (source := folder / "source/noting.cpp").parent.mkdir()
    source.write_text(
        _PROGRAM.format(methods="\n".join(_override(*found[1:]) for found in backend_methods()))
    )
    library = cache.Library("noting", "a Backend that notes its calls", [source])
    cuda.library = lambda: library
    handle = _native.open_library(cache.build(library))
    handle.pass_to(_native.open_library(cache.build(libraries.cpu())).embedlab_cpu_backend)
    handle.take_calls.restype = ctypes.c_char_p
    embedlab.load("cuda")
    return handle


def main(folder):
    from suites.gpu_check import cases, checks, worker
    from suites.gpu_check.ledger import Wrong
    from suites.gpu_check.problem import Problem

    backend = noting_backend(folder)
    cases.LARGE = cases.SMALL[:1]
    checks.huge_table = partial(checks.huge_table, rows=1000)
    work = {item: run for name in worker.WORK.keys() - {"sweep"} for item, run in worker.WORK[name]().items()}
    asserts = work.pop("asserts")

    def outcome(run):
        embedlab.coverage(reset=True)
        try:
            run()
        except Wrong as fault:
            return {"wrong": str(fault)}
        return {"methods": backend.take_calls().decode().split(), "enabled": list(embedlab.coverage())}

    found = {"sound": {item: outcome(run) for item, run in work.items()}}

    # A GPU whose results differ from call to call, which each comparison must notice.
    results = Problem.results
    Problem.results = lambda self: [t + next(drift) for t in results(self)]
    drift = iter(range(10**6))
    found["faulty"] = {item: outcome(run) for item, run in work.items() if item.endswith(str(cases.SMALL[0]))}
    # Each call takes a process, so there is one that asserts and one that fails to.
    checks.BAD_CALLS = {f"embedding(ints({row}), table)": "embedlab: index out of range" for row in (4, 3)}
    found["asserts"] = outcome(asserts)
    (folder / "reach.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
