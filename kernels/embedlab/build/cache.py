"""Builds a shared library at first use. It and each of its objects are cached by a hash of their inputs."""

import importlib
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch
from filelock import FileLock, Timeout

from embedlab.build import ninja, sources, toolchain
from embedlab.build.checksums import checksum_file, is_whole, keep
from embedlab.build.toolchain import BuildError

CSRC = Path(__file__).resolve().parents[1] / "csrc"
# Contraction would fuse a multiply and an add that the summation order keeps apart.
CXX_FLAGS = ("-std=c++20", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off")
_CAUSE = re.compile(
    r"^.*(error ?:|fatal|cannot find|undefined reference|multiple definition).*$", re.MULTILINE
)


@dataclass(frozen=True)
class Library:
    """One shared library. Given `nvcc_flags`, nvcc compiles its `.cu` sources; else the C++ compiler does."""

    name: str
    description: str  # a noun phrase, such as "the CPU kernels"
    sources: Sequence[Path]
    cxx_flags: Sequence[str] = ()
    nvcc_flags: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    include_dirs: Sequence[Path] = ()  # besides csrc/; their contents are hashed, their paths are not
    uses_torch: bool = False  # adds torch's include and library paths, and its version to the hash


@dataclass(frozen=True)
class _Object:
    cached: Path
    command: Sequence[str]
    inputs: Sequence[sources.File]


def cache_dir() -> Path:
    if chosen := os.environ.get("EMBEDLAB_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "embedlab"


def cached_path(library: Library) -> Path:
    """Where `build` puts the library, whether or not it is there yet."""
    return _path(library, _read(library))


def has_failed(library: Library) -> bool:
    """Whether a build of these very sources, by this compiler, left a log and no library."""
    return not (target := cached_path(library)).exists() and target.with_suffix(".log").exists()


def build(library: Library) -> Path:
    """The library's path, building it first unless the cache has it whole. Its log ends in `.log`."""
    while not is_whole(target := cached_path(library)):  # twice, if a source is edited during the build
        # Versions of one library's source share a lock, so that the later reuses the earlier's objects.
        recipe = f"{library.name}-{sources.digest(_settings(library))}"
        try:
            (target.parent / "objects").mkdir(parents=True, exist_ok=True)
            # The OS drops this lock with its holder, and all that is cached appears by a rename, so a
            # killed build neither blocks the next one nor leaves it half a file.
            with _turn(FileLock(target.parent / f"{recipe}.lock"), library):
                for leftover in target.parent.glob(f"{recipe}.work-*"):
                    shutil.rmtree(leftover, ignore_errors=True)
                with tempfile.TemporaryDirectory(prefix=f"{recipe}.work-", dir=target.parent) as work:
                    _build(library, Path(work))
        except OSError as error:
            raise BuildError(
                f"cannot build in {target.parent} ({error}). Set EMBEDLAB_CACHE to a writable folder."
            ) from error
    return target


def _turn(lock: FileLock, library: Library) -> AbstractContextManager[object]:
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        _say(f"waiting for another process that is building {library.description} ...")
        return lock.acquire()


def torch_extension_tools() -> ModuleType:
    """torch.utils.cpp_extension, which is slow to import and warns about CUDA even for a CPU build."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        return importlib.import_module("torch.utils.cpp_extension")
    finally:
        logger.disabled = was_disabled


def _read(library: Library) -> list[sources.File]:
    return sources.read([CSRC / "common", *(s.parent for s in library.sources), *library.include_dirs])


def _platform(library: Library) -> list[str]:
    torch_build = [str(torch.__version__), torch.version.git_version] if library.uses_torch else []
    return [toolchain.cpu_features(), os.environ.get("CXX", ""), *torch_build]


def _settings(library: Library) -> list[str]:
    return [*CXX_FLAGS, *library.cxx_flags, *library.nvcc_flags, *library.link_flags, *_platform(library)]


def _path(library: Library, files: Sequence[sources.File]) -> Path:
    names = [source.name for source in library.sources]
    stem = f"{library.name}-{sources.digest([_settings(library), names], files)}"
    try:
        compilers = sources.digest(toolchain.stamp(cuda=bool(library.nvcc_flags)))
    except BuildError:  # a node without a compiler can still load what another node built
        built = sorted(cache_dir().glob(f"{stem}-*.so"))
        return next(filter(is_whole, built), built[0] if built else cache_dir() / f"{stem}.so")
    return cache_dir() / f"{stem}-{compilers[:8]}.so"


def _object(library: Library, source: Path, files: Sequence[sources.File]) -> _Object:
    if cuda := source.suffix == ".cu" and bool(library.nvcc_flags):
        compiler, flags = [str(toolchain.nvcc())], library.nvcc_flags
    else:
        compiler, flags = toolchain.cxx(), [*CXX_FLAGS, *library.cxx_flags, "-x", "c++"]
    includes = [f"-I{folder}" for folder in (CSRC, *library.include_dirs)]
    if library.uses_torch:
        includes += [word for path in torch_extension_tools().include_paths() for word in ("-isystem", path)]
    inputs = sources.reachable(source, flags, files)
    # The version tells apart the compilers that one wrapper, such as ccache, may stand for.
    identity = [toolchain.stamp(cuda), toolchain.version(compiler), *_platform(library)]
    label = [file.label for file in inputs if file.path == source]
    key = sources.digest([identity, list(flags), label], inputs)
    command = [*compiler, *flags, *includes, "-c", str(source)]
    return _Object(cache_dir() / "objects" / f"{key}.o", command, inputs)


def _link_command(library: Library, objects: Sequence[_Object]) -> list[str]:
    flags = list(library.link_flags)
    if library.uses_torch:
        flags = [*(f"-L{path}" for path in torch_extension_tools().library_paths()), *flags, "-lc10"]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    return [*toolchain.cxx(), "-shared", *(str(each.cached) for each in objects), *flags]


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.log")


def _build(library: Library, work: Path) -> None:
    files = _read(library)
    if is_whole(target := _path(library, files)):
        return
    if target.exists() and checksum_file(target).exists():
        _say(f"{target} is damaged, so it must be built again")
    objects = [_object(library, source, files) for source in library.sources]
    missing = [each for each in objects if not (is_whole(each.cached) and _log_of(each.cached).exists())]
    wait = ", which can take a minute or two" if missing == objects else ""
    _say(f"building {library.description}: {len(missing)} of {len(objects)} files to compile{wait} ...")
    started = time.monotonic()
    try:
        output = ninja.run(work, {each.cached.name: each.command for each in missing})
    finally:  # what compiled is kept, whatever became of the rest
        compiled = [each for each in missing if (work / each.cached.name).exists()]
        for each in compiled:
            if all(file.is_untouched() for file in each.inputs):
                _log_of(work / each.cached.name).replace(_log_of(each.cached))
                keep(work / each.cached.name, each.cached)
    if not all(file.is_untouched() for file in files):
        return
    if compiled == missing:
        output = ninja.run(work, {"library.so": _link_command(library, objects)})

    kept = [_log_of(each.cached) for each in objects if each not in missing or each in compiled]
    rest = "".join(path.read_text(errors="replace") for path in sorted(work.glob("*.log"))) + output
    log = target.with_suffix(".log")
    log.write_text("".join(path.read_text(errors="replace") for path in kept) + rest)
    if not (work / "library.so").exists():
        cause = found[0] if (found := _CAUSE.search(rest)) else rest.strip().partition("\n")[0]
        fix = "Mend that" if compiled != missing else f"Mend that, or delete {target.parent / 'objects'}"
        fix += "; with the suite installed, `embedlab doctor` checks the compilers."
        if library.uses_torch and (advice := toolchain.untested_torch()):
            fix = advice
        raise BuildError(f"building {library.description} failed: {cause[:400]} (full log: {log}). {fix}")
    keep(work / "library.so", target)
    _say(f"built in {time.monotonic() - started:.0f} s")


def _say(text: str) -> None:
    print(f"embedlab: {text}", file=sys.stderr, flush=True)
