"""Finds the compilers that build the kernels, or says how to get them."""

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path


class BuildError(RuntimeError):
    """The kernels could not be built. The message names the cause and the fix."""


def cxx() -> list[str]:
    """The C++ compiler's command: $CXX, or the first of c++, g++ and clang++ on PATH."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    if chosen and not shutil.which(chosen[0]):
        raise BuildError(f"CXX names {chosen[0]!r}, which is not a program. Fix CXX or unset it.")
    found = chosen or [name for name in ("c++", "g++", "clang++") if shutil.which(name)][:1]
    if not found:
        raise BuildError(
            "embedlab compiles its kernels and found no C++ compiler. "
            "Install g++ 11 or later (Debian and Ubuntu: apt-get install g++), or set CXX."
        )
    return found


def cxx_version() -> str:
    """The first line of the C++ compiler's --version."""
    return _output(*cxx(), "--version").partition("\n")[0]


def nvcc() -> Path:
    """The CUDA compiler: under $CUDA_HOME or $CUDA_PATH, on PATH, or under /usr/local/cuda."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [*(f"{home}/bin/nvcc" for home in homes if home), "nvcc", "/usr/local/cuda/bin/nvcc"]
    for place in places:
        if found := shutil.which(place):
            return Path(found)
    raise BuildError(
        "embedlab compiles its CUDA kernels and found no nvcc. Install the CUDA toolkit of the "
        "major version in torch.version.cuda, then put nvcc on PATH or set CUDA_HOME."
    )


def cuda_home() -> Path:
    """The toolkit's root, as nvcc reports it: the nvcc on PATH may be a wrapper script elsewhere."""
    plan = _output(str(nvcc()), "--dryrun", "-E", "-x", "cu", os.devnull)
    top = re.search(r"^#\$ TOP=(.+)$", plan, re.MULTILINE)
    return Path(top[1].strip()).resolve() if top else nvcc().resolve().parent.parent


def ninja() -> Path:
    """The ninja that pip installed beside this Python, or one on PATH."""
    found = shutil.which("ninja", path=sysconfig.get_path("scripts")) or shutil.which("ninja")
    if not found:
        raise BuildError("embedlab builds its kernels with ninja and found none. Run: pip install ninja")
    return Path(found)


@functools.cache
def cpu_features() -> str:
    """A digest of this CPU's instruction sets, so that a shared cache never serves another CPU's code."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        features = platform.processor()
    return hashlib.sha256(f"{platform.machine()} {features}".encode()).hexdigest()[:16]


@functools.cache
def _output(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(f"{command[0]} does not run ({error}). Reinstall it.") from error
    return done.stdout + done.stderr
