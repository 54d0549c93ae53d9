"""Finds the compilers that build the kernels, or says how to get them."""

import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from embedlab.build import nvcc_wheels

_USUAL_CUDA_BIN = "/usr/local/cuda/bin"
# The releases that CI builds against, oldest first.
TESTED_TORCH = "2.11", "2.14", "2.15", "2.16"


class BuildError(RuntimeError):
    """The kernels could not be built. The message names the cause and the fix."""


def untested_torch() -> str | None:
    """If this torch has never been tested, a sentence that says so, and the command for one that has."""
    release = re.match(r"(\d+\.\d+)\.\d+(\+|$)", torch.__version__)  # a nightly has more after its number
    if release and release[1] in TESTED_TORCH:
        return None
    command = shlex.join([sys.executable, "-m", "pip", "install", f"torch=={TESTED_TORCH[-1]}.*"])
    return (
        f"embedlab has never been tested with torch {torch.__version__}, which may be the cause. "
        f"To install one that works, run: {command}"
    )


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
    return version(cxx()).partition("\n")[0]


def version(compiler: Sequence[str]) -> str:
    return _output(*compiler, "--version")


def stamp(cuda: bool) -> list[object]:
    """Changes when a compiler's file does, or a variable that steers it. Nothing is compiled."""
    programs, variables = cxx(), ["CPATH", "CPLUS_INCLUDE_PATH"]
    if cuda:
        programs += [str(nvcc()), "gcc"]
        variables += ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"]
    files = [Path(found).stat() for program in programs if (found := shutil.which(program))]
    return [*((file.st_size, int(file.st_mtime)) for file in files), *map(os.environ.get, variables)]


def nvcc() -> Path:
    """The first CUDA compiler of torch's major version, or failing that the first that runs."""
    working, broken = [], []
    for program in _nvcc_candidates():
        try:
            if nvcc_matches_torch(program):
                return program
            working.append(program)
        except BuildError:
            broken.append(program)
    if working:
        return working[0]
    found = f"{broken[0]} does not run" if broken else "found no nvcc"
    raise BuildError(f"embedlab compiles its CUDA kernels and {found}. {how_to_get_nvcc()}")


def nvcc_matches_torch(program: Path) -> bool:
    release = re.search(r"release (\d+)\.", version([str(program)]))
    return release is not None and release[1] == (torch.version.cuda or "").partition(".")[0]


def nvcc_host_flags() -> list[str]:
    """Makes nvcc use $CXX, where that is a bare program. Left alone, it uses gcc."""
    return ["-ccbin", cxx()[0]] if os.environ.get("CXX") and len(cxx()) == 1 else []


def how_to_get_nvcc() -> str:
    if wheels := nvcc_wheels.requirement():
        return f"Run: {shlex.join([sys.executable, '-m', 'pip', 'install', wheels])}"
    if torch.version.cuda is None:
        return "Install a CUDA build of torch, then embedlab's cuda extra."
    return (
        f"Install the CUDA {torch.version.cuda} toolkit and set CUDA_HOME to it, "
        "or install a CUDA 13 build of torch and then embedlab's cuda extra."
    )


def _nvcc_candidates() -> Iterator[Path]:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    for folder in (*(f"{home}/bin" for home in homes if home), *os.get_exec_path(), _USUAL_CUDA_BIN):
        if found := shutil.which("nvcc", path=folder):
            yield Path(found).absolute()
    if from_wheels := nvcc_wheels.nvcc():
        yield from_wheels


def cuda_home() -> Path:
    """The toolkit's root, as nvcc reports it: the nvcc on PATH may be a wrapper script elsewhere."""
    plan = _output(str(nvcc()), *nvcc_host_flags(), "--dryrun", "-E", "-x", "cu", os.devnull)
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
        cause = " ".join(str(getattr(error, "stderr", "") or error).split())[-300:]
        raise BuildError(f"{command[0]} does not run ({cause}). Reinstall it, or what it lacks.") from error
    return done.stdout + done.stderr
