"""Check that this machine can build the kernels and time them, and say how to fix what is missing.

Exits 1 if the CPU kernels cannot be built. CUDA is optional, so its gaps are only warnings.
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from suites import devices
from suites.model.errors import UsageError

NOISY_SPREAD = 0.05
BUSY_PERCENT = 10


def check_torch() -> str:
    try:
        import torch
    except (ImportError, OSError) as error:
        raise UsageError(f"does not import ({error}). Run: pip install 'torch>=2.11'") from error
    if torch.__version__ < (2, 11):  # type: ignore[operator]
        raise UsageError(f"{torch.__version__} is too old. Run: pip install --upgrade 'torch>=2.11'")
    threads = torch.get_num_threads()
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU only"
    return f"{torch.__version__} ({build}), Python {sys.version.split()[0]}, {threads} threads"


def check_compiler() -> str:
    from embedlab import toolchain

    version = toolchain.cxx_version()
    command = [*toolchain.cxx(), "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    if subprocess.run(command, input=b"#include <span>\nstd::span<int> s;", capture_output=True).returncode:
        raise UsageError(f"{version} cannot compile C++20. Install g++ 11 or later, and name it in CXX.")
    return f"{version}; ninja at {toolchain.ninja()}"


def check_cache() -> str:
    from embedlab.build.cache import cache_dir

    folder = cache_dir()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot write to {folder} ({error.strerror}). Set EMBEDLAB_CACHE.") from error
    return str(folder)


def check_nvcc() -> str:
    import torch

    from embedlab import toolchain

    nvcc, wanted = toolchain.nvcc(), torch.version.cuda
    release = toolchain.version([str(nvcc)]).partition("release ")[2].split(",")[0].strip() or "its version"
    if wanted and not toolchain.nvcc_matches_torch(nvcc):
        raise UsageError(f"{release} does not match torch's CUDA {wanted}. {toolchain.how_to_get_nvcc()}")
    return f"{release} at {nvcc}"


def check_gpu() -> str:
    gpus = devices.resolve("cuda:all")
    return "; ".join(f"{gpu.name} {gpu.model}, {gpu.memory_bytes / 2**30:.0f} GiB" for gpu in gpus)


def check_nvml() -> str:
    effect = "GPU runs cannot record clocks or drop throttled samples"
    try:
        import pynvml
    except ImportError as error:
        raise UsageError(f"no bindings, so {effect}. Run: pip install nvidia-ml-py") from error
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        fix = "Install NVIDIA's driver; in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        raise UsageError(f"{error}, so {effect}. {fix}") from error
    return f"driver {driver}"


def check_noise() -> str:
    busy = psutil.cpu_percent(interval=0.3)
    times = timeit.repeat("sum(range(200_000))", number=1, repeat=100)
    fastest, median, slowest = np.percentile(times, [10, 50, 90])
    spread = (slowest - fastest) / median
    found = f"a fixed loop varies by {spread:.1%} (10th to 90th percentile); the CPUs are {busy:.0f}% busy"
    fixes = []
    if spread > NOISY_SPREAD or busy > BUSY_PERCENT:
        fixes.append("Stop other work; `embedlab compare --calibrate` shows what can be resolved here.")
    governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    if governor.exists() and governor.read_text().strip() != "performance":
        fixes.append("For steadier clocks, run: sudo cpupower frequency-set --governor performance")
    if fixes:
        raise UsageError(" ".join([f"{found}.", *fixes]))
    return found


CHECKS: dict[str, Callable[[], str]] = {
    "torch": check_torch,
    "compiler": check_compiler,
    "cache": check_cache,
    "nvcc": check_nvcc,
    "GPU": check_gpu,
    "NVML": check_nvml,
    "noise": check_noise,
}
REQUIRED = ("torch", "compiler", "cache")


def main(argv: list[str] | None = None, prog: str = "python -m suites.doctor") -> int:
    argparse.ArgumentParser(prog=prog, description=__doc__).parse_args(argv)
    failed = []
    for name, check in CHECKS.items():
        try:
            state, text = "ok", check()
        except Exception as error:  # whatever is broken, the other checks still report
            state, text = "FAIL" if name in REQUIRED else "warn", str(error)
            if isinstance(error, ImportError):
                text = f"not checked ({error}). Install embedlab and torch first."
        print(f"{state:<5}{name:<9}{text}", flush=True)
        if state == "FAIL":
            failed.append(name)
    print(f"\nFix first: {', '.join(failed)}." if failed else "\nReady: python -m suites.run --preset smoke")
    return 1 if failed else 0
