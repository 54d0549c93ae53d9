"""Compiles a shared library at first use, and caches it by a hash of all that decides its contents."""

import hashlib
import importlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch
from filelock import FileLock

from embedlab import toolchain
from embedlab.toolchain import BuildError

CSRC = Path(__file__).resolve().parent / "csrc"
# Contraction would fuse a multiply and an add that the summation order keeps apart.
CXX_FLAGS = ("-std=c++20", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off")
_SOURCE_SUFFIXES = {".h", ".cuh", ".cpp", ".cu"}


@dataclass(frozen=True)
class Library:
    """One shared library. Given `nvcc_flags`, nvcc compiles its `.cu` sources; else the C++ compiler does."""

    name: str
    description: str  # completes "building ..."
    sources: Sequence[Path]
    cxx_flags: Sequence[str] = ()
    nvcc_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    include_dirs: Sequence[Path] = ()  # besides csrc/; their contents are hashed, their paths are not
    uses_torch: bool = False  # adds torch's include and library paths, and its version to the hash


def cache_dir() -> Path:
    if chosen := os.environ.get("EMBEDLAB_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embedlab"


def cached_path(library: Library) -> Path:
    """Where `build` puts the library, whether or not it is there yet."""
    settings = [*CXX_FLAGS, *library.cxx_flags, *library.nvcc_flags, *library.link_flags]
    settings += [toolchain.cpu_features(), os.environ.get("CXX", ""), *(s.name for s in library.sources)]
    if library.uses_torch:
        settings += [torch.__version__, torch.version.git_version]
    digest = hashlib.sha256(repr(settings).encode())
    folders = [CSRC / "common", *(source.parent for source in library.sources), *library.include_dirs]
    for folder in dict.fromkeys(folders):
        for file in sorted(folder.rglob("*")):
            if file.suffix in _SOURCE_SUFFIXES:
                digest.update(file.name.encode() + file.read_bytes())
    return cache_dir() / f"{library.name}-{digest.hexdigest()[:20]}.so"


def build(library: Library) -> Path:
    """The library's path, compiling it first unless the cache has it."""
    target = cached_path(library)
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The OS drops this lock with its holder, and the library appears by a rename, so a killed build
        # neither blocks the next one nor leaves it half a file.
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                _compile(library, target)
    except OSError as error:
        raise BuildError(
            f"cannot build in {target.parent} ({error}). Set EMBEDLAB_CACHE to a writable folder."
        ) from error
    return target


def torch_extension_tools() -> ModuleType:
    """torch.utils.cpp_extension, which is slow to import and warns about CUDA even for a CPU build."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        return importlib.import_module("torch.utils.cpp_extension")
    finally:
        logger.disabled = was_disabled


def _compile(library: Library, target: Path) -> None:
    rules, ninja = _ninja_file(library), toolchain.ninja()
    for leftover in target.parent.glob(f"{target.stem}.work-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    print(f"embedlab: building {library.description} (first use only) ...", file=sys.stderr, flush=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=f"{target.stem}.work-", dir=target.parent) as folder:
        work = Path(folder)
        (work / "build.ninja").write_text(rules)
        jobs = ["-j", os.environ["MAX_JOBS"]] if os.environ.get("MAX_JOBS", "").isdigit() else []
        done = subprocess.run([ninja, *jobs], cwd=work, capture_output=True, text=True, errors="replace")
        log = target.with_suffix(".log")
        log.write_text(done.stdout + done.stderr)
        if done.returncode:
            lines = log.read_text().splitlines() or [f"ninja exited with {done.returncode}"]
            cause = next((line for line in lines if "error" in line.lower()), lines[-1])
            raise BuildError(f"building {library.description} failed: {cause[:400]} (full log: {log})")
        (work / "library.so").replace(target)
    print(f"embedlab: built in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)


def _ninja_file(library: Library) -> str:
    includes = [f"-I{folder}" for folder in (CSRC, *library.include_dirs)]
    link_flags = list(library.link_flags)
    if library.uses_torch:
        cpp_extension = torch_extension_tools()

        includes += [word for path in cpp_extension.include_paths() for word in ("-isystem", path)]
        link_flags = [*(f"-L{path}" for path in cpp_extension.library_paths()), *link_flags, "-lc10"]
    if sys.platform == "darwin":
        link_flags += ["-undefined", "dynamic_lookup"]

    lines = ["rule run", "  command = $line", "  description = $out"]

    def add(output: str, inputs: Sequence[str], command: Sequence[str]) -> None:
        line = shlex.join([*command, "-o", output]).replace("$", "$$")
        lines.extend([f"build {output}: run {' '.join(inputs)}", f"  line = {line}"])

    objects = [f"{source.stem}-{number}.o" for number, source in enumerate(library.sources)]
    for source, output in zip(library.sources, objects, strict=True):
        if source.suffix == ".cu" and library.nvcc_flags:
            compiler = [str(toolchain.nvcc()), *library.nvcc_flags]
        else:
            compiler = [*toolchain.cxx(), *CXX_FLAGS, *library.cxx_flags, "-x", "c++"]
        add(output, [], [*compiler, *includes, "-c", str(source)])
    add("library.so", objects, [*toolchain.cxx(), "-shared", *objects, *link_flags])
    return "\n".join(lines) + "\n"
