"""The sources and flags of the libraries that a C++ compiler builds. cuda.py has the other one."""

import platform
from collections.abc import Sequence

from embedlab.build.cache import CSRC, Library


def bindings() -> Library:
    sources = sorted((CSRC / "torch").glob("*.cpp"))
    return Library("bindings", "the torch bindings", sources, ["-O2"], (), ["-ltorch_cpu"], uses_torch=True)


def shortcut() -> Library:
    sources, links = [CSRC / "python/shortcut.cpp"], ["-ltorch_cpu", "-ltorch_python"]
    return Library("shortcut", "the shortcut for small calls", sources, ["-O2"], (), links, uses_torch=True)


def cpu(target: Sequence[str] | None = None) -> Library:
    """For this machine, unless `target` has the flags for other CPUs."""
    if target is None:
        target = ["-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"]
    flags = ["-O2", *target, "-fno-math-errno", "-fno-strict-aliasing", "-Wno-psabi"]
    return Library("cpu", "the CPU kernels", sorted((CSRC / "cpu").glob("*.cpp")), flags)
