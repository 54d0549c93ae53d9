"""Which code ran, and on what."""

import hashlib
import json
import os
import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import torch

import embedlab
import suites
from embedlab import toolchain
from suites.devices import Device, host
from suites.model.errors import UsageError
from suites.model.measurement import Commit, Machine, Software

_SOURCES = (".py", ".h", ".cpp", ".cu", ".cuh")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def software(plugins: Iterable[str]) -> Software:
    packages = [Path(package.__path__[0]) for package in (suites, embedlab)]
    files = [path for folder in packages for path in sorted(folder.rglob("*")) if path.suffix in _SOURCES]
    files += [Path(plugin).expanduser() for plugin in plugins]
    code, compiler = fingerprint(torch.__version__, *(f.read_bytes() for f in files if f.is_file())), None
    with suppress(toolchain.BuildError):
        compiler = toolchain.cxx_version()
    return Software(code, platform.python_version(), str(torch.__version__), torch.version.cuda, compiler)


def git(repo: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", "--no-optional-locks", "-C", repo, *arguments], capture_output=True)
    except OSError:
        raise UsageError("git is not installed") from None
    if done.returncode:
        raise UsageError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def commit() -> Commit:
    """Of this project's checkout, never of a repository that it merely runs or is installed in."""
    root = Path(suites.__path__[0]).parent
    if (root / ".git").exists():
        with suppress(UsageError, ValueError):
            last = git(root, "log", "-1", "--no-show-signature", "--format=%H%x00%ct%x00%s")
            name, time, subject = last.decode(errors="replace").strip().split("\0")
            dirty = bool(git(root, "status", "--porcelain", "--", "kernels", "suites"))
            return Commit(name, subject, datetime.fromtimestamp(int(time), UTC), dirty)
    with suppress(metadata.PackageNotFoundError, KeyError, ValueError):  # pip notes a git URL's commit
        origin = json.loads(metadata.distribution("embedlab").read_text("direct_url.json") or "{}")
        return Commit(origin["vcs_info"]["commit_id"], dirty=False)
    return Commit()


def machine(device: Device) -> Machine:
    cpu, cores, system = host.cpu_name(), os.cpu_count(), f"{platform.system()} {platform.machine()}"
    kind = fingerprint(device.model, cpu, cores, toolchain.cpu_features())
    return Machine(device.name, device.model, device.uuid, device.memory_bytes, kind, cpu, cores, system)
