"""Builds and runs driver/main.cpp, which checks the emulated CUDA Backend under ASan and UBSan."""

import functools
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from embedlab import toolchain
from embedlab.build import libraries
from embedlab.build.cache import Library, build
from tests.cuda import emulator

SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# Without optimisation every access in the source is checked, and the build is several times faster.
KERNELS = emulator.library("sanitized", ["-O0", "-g1", *SANITIZERS], SANITIZERS)
_DRIVER = Library("driver", "the CUDA test driver", [Path(__file__).parent / "driver/main.cpp"], ["-O0"])


class Driver:
    def __init__(self, folder):
        with ThreadPoolExecutor() as pool:
            self.cpu, self.kernels, main = pool.map(build, [libraries.cpu(), KERNELS, _DRIVER])
        self.program = folder / "driver"
        subprocess.run([*toolchain.cxx(), *SANITIZERS, main, "-ldl", "-o", self.program], check=True)

    @functools.cache  # noqa: B019 (one driver serves the whole session)
    def run(self, group, rounds=0, kernels=None, bug=""):
        # Fibers live until exit, and their stacks are not ones that the leak and return checks can follow.
        options = "detect_leaks=0:detect_stack_use_after_return=0"
        return subprocess.run(
            [self.program, self.cpu, kernels or self.kernels, group, str(rounds)],
            env={**os.environ, "ASAN_OPTIONS": options, "PLANTED_BUG": bug},
            capture_output=True,
            text=True,
            timeout=900,
        )
