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
from suites.store.schema import Row

_SOURCES = (".py", ".h", ".cpp", ".cu", ".cuh")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def code(plugins: Iterable[str]) -> Row:
    packages = [Path(package.__path__[0]) for package in (suites, embedlab)]
    files = [path for folder in packages for path in sorted(folder.rglob("*")) if path.suffix in _SOURCES]
    files += [Path(plugin).expanduser() for plugin in plugins]
    row: Row = {
        "code_fingerprint": fingerprint(torch.__version__, *(f.read_bytes() for f in files if f.is_file())),
        "torch_version": str(torch.__version__),
        "cuda_version": torch.version.cuda,
        "python_version": platform.python_version(),
    }
    with suppress(toolchain.BuildError):
        row["compiler"] = toolchain.cxx_version()
    return row | _commit(packages[0].parent)


def _commit(root: Path) -> Row:
    """Of this project's checkout, never of a repository that it merely runs or is installed in."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return (
            subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace").strip()
        )

    if (root / ".git").exists():
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            commit, seconds, subject = git(
                "log", "-1", "--no-show-signature", "--format=%H%x00%ct%x00%s"
            ).split("\0")
            return {
                "commit": commit,
                "commit_time": datetime.fromtimestamp(int(seconds), UTC),
                "commit_subject": subject,
                "dirty": bool(git("status", "--porcelain", "--", "kernels", "suites")),
            }
    with suppress(metadata.PackageNotFoundError, KeyError, ValueError):  # pip notes a git URL's commit
        origin = json.loads(metadata.distribution("embedlab").read_text("direct_url.json") or "{}")
        return {"commit": origin["vcs_info"]["commit_id"], "dirty": False}
    return {}


def machine(device: Device) -> Row:
    row = device.describe() | {
        "cpu_name": host.cpu_name(),
        "cpu_count": os.cpu_count(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    kind = (row["device_name"], row["cpu_name"], row["cpu_count"], toolchain.cpu_features())
    return row | {"hardware_fingerprint": fingerprint(*kind)}
