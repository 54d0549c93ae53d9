"""Check that this machine can build the kernels and time them, and say how to fix what is missing.

Exits 1 if the CPU kernels cannot be built. CUDA is optional, so its gaps are only warnings.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

NOISY_SPREAD = 0.05
BUSY_PERCENT = 10


class Problem(Exception):
    """What a check found, and the fix."""


def check_torch() -> str:
    try:
        import torch
    except (ImportError, OSError) as error:
        raise Problem(f"does not import ({error}). Run: pip install 'torch>=2.11'") from error
    if torch.__version__ < (2, 11):  # type: ignore[operator]
        raise Problem(f"{torch.__version__} is too old. Run: pip install --upgrade 'torch>=2.11'")
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU only"
    return (
        f"{torch.__version__} ({build}), Python {sys.version.split()[0]}, {torch.get_num_threads()} threads"
    )


def check_compiler() -> str:
    from embedlab import toolchain

    version = toolchain.cxx_version()
    command = [*toolchain.cxx(), "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    if subprocess.run(command, input=b"#include <span>\nstd::span<int> s;", capture_output=True).returncode:
        raise Problem(f"{version} cannot compile C++20. Install g++ 11 or later, and name it in CXX.")
    return f"{version}; ninja at {toolchain.ninja()}"


def check_cache() -> str:
    from embedlab._build import cache_dir

    folder = cache_dir()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Problem(f"cannot write to {folder} ({error.strerror}). Set EMBEDLAB_CACHE.") from error
    return str(folder)


def check_nvcc() -> str:
    import torch

    from embedlab import toolchain

    nvcc = toolchain.nvcc()
    output = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release ((\d+)\.\d+)", output)
    if not release:
        raise Problem(f"{nvcc} reports no version. Reinstall the CUDA toolkit, or set CUDA_HOME.")
    wanted = torch.version.cuda
    if wanted and wanted.split(".")[0] != release[2]:
        raise Problem(f"{release[1]} does not match torch's CUDA {wanted}. Set CUDA_HOME to that toolkit.")
    return f"{release[1]} at {nvcc}"


def check_gpu() -> str:
    import torch

    if not torch.version.cuda:
        raise Problem("this torch is built without CUDA. For --device cuda, install a CUDA build of torch.")
    if not torch.cuda.is_available():
        raise Problem("torch sees none. For --device cuda, check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return "; ".join(f"cuda:{i} {gpu.name}, {gpu.total_memory / 2**30:.0f} GiB" for i, gpu in enumerate(gpus))


def check_nvml() -> str:
    effect = "GPU runs cannot record clocks or drop throttled samples"
    try:
        import pynvml
    except ImportError as error:
        raise Problem(f"no bindings, so {effect}. Run: pip install nvidia-ml-py") from error
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        fix = "Install NVIDIA's driver; in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        raise Problem(f"{error}, so {effect}. {fix}") from error
    return f"driver {driver}"


def check_noise() -> str:
    busy = psutil.cpu_percent(interval=0.3)
    fastest, median, slowest = np.percentile([_time_fixed_work() for _ in range(100)], [10, 50, 90])
    spread = (slowest - fastest) / median
    found = (
        f"a fixed loop varies by {spread:.1%} (10th to 90th percentile), and the CPUs are {busy:.0f}% busy"
    )
    fixes = []
    if spread > NOISY_SPREAD or busy > BUSY_PERCENT:
        fixes.append(
            "Stop other work; `python -m suites.compare --calibrate` shows what can be resolved here."
        )
    governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
    if governor.exists() and governor.read_text().strip() != "performance":
        fixes.append("For steadier clocks, run: sudo cpupower frequency-set --governor performance")
    if fixes:
        raise Problem(" ".join([f"{found}.", *fixes]))
    return found


def _time_fixed_work() -> float:
    start = time.perf_counter()
    sum(range(200_000))
    return time.perf_counter() - start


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


def main(argv: list[str] | None = None) -> int:
    argparse.ArgumentParser(prog="python -m suites.doctor", description=__doc__).parse_args(argv)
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


if __name__ == "__main__":
    sys.exit(main())
