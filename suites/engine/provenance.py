"""Which code ran, and on what."""

import hashlib
import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import torch

import embedlab
from embedlab import toolchain
from suites.devices import Device, host
from suites.model.errors import UsageError
from suites.model.measurement import Commit, Machine, Software

_SOURCES = (".py", ".h", ".cpp", ".cu", ".cuh")
_LOOKUPS = re.compile(r"aten::_?(embedding\w*|gather|index(_select|_add_?|_put\w*)?|scatter_add_?)(\.\w+)?")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def software(plugins: Iterable[str]) -> Software:
    packages = [Path(__file__).parents[1], Path(embedlab.__path__[0])]
    files = [path for folder in packages for path in sorted(folder.rglob("*")) if path.suffix in _SOURCES]
    files += [Path(plugin).expanduser() for plugin in plugins]
    code, compiler = fingerprint(torch.__version__, *(f.read_bytes() for f in files if f.is_file())), None
    with suppress(toolchain.BuildError):
        compiler = toolchain.cxx_version()
    return Software(code, platform.python_version(), str(torch.__version__), torch.version.cuda, compiler)


def git(repo: Path, *arguments: str, index: Path | None = None, feed: bytes = b"") -> bytes:
    command = ["git", "--no-optional-locks", "-C", str(repo), *arguments]
    variables = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        done = subprocess.run(command, input=feed, env=variables, capture_output=True)
    except OSError:
        raise UsageError("git is not installed") from None
    if done.returncode:
        raise UsageError(done.stderr.decode(errors="replace").strip())
    return done.stdout


def top_of(folder: Path) -> Path:
    return Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))


def describe(repo: Path, ref: str = "HEAD") -> tuple[str, str, datetime]:
    """A commit's name, subject and time."""
    last = git(repo, "log", "-1", "--no-show-signature", "--format=%H%x00%ct%x00%s", ref, "--")
    name, time, subject = last.decode(errors="replace").strip().split("\0")
    return name, subject, datetime.fromtimestamp(int(time), UTC)


def commit(plugins: Iterable[str] = ()) -> Commit:
    """Ours, and that of the first plug-in that lies in a repository."""
    ours = _our_commit()
    for path in (Path(plugin).expanduser().resolve() for plugin in plugins):
        with suppress(UsageError, ValueError):
            name, subject, time = describe(path.parent)
            # Other untracked files, such as the results, change nothing that a commit holds.
            edited = git(path.parent, "status", "--porcelain", "--untracked-files=no")
            dirty = bool(edited or not git(path.parent, "--literal-pathspecs", "ls-files", "--", path.name))
            return replace(
                ours,
                plugin_commit=name,
                plugin_commit_subject=subject,
                plugin_commit_time=time,
                plugin_dirty=dirty,
            )
    return ours


def _our_commit() -> Commit:
    """Of this project's checkout, never of a repository that it merely runs or is installed in."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        with suppress(UsageError, ValueError):
            return Commit(
                *describe(root), bool(git(root, "status", "--porcelain", "--", "kernels", "suites"))
            )
    with suppress(metadata.PackageNotFoundError, KeyError, ValueError):  # pip notes a git URL's commit
        origin = json.loads(metadata.distribution("embedlab").read_text("direct_url.json") or "{}")
        return Commit(origin["vcs_info"]["commit_id"], dirty=False)
    return Commit()


def machine(device: Device) -> Machine:
    cpu, cores, system = host.cpu_name(), os.cpu_count(), f"{platform.system()} {platform.machine()}"
    kind = fingerprint(device.model, cpu, cores, toolchain.cpu_features())
    hardware = device.name, device.model, device.uuid, device.memory_bytes, kind, cpu, cores, system
    return Machine(*hardware, stock_overrides(torch.device(device.name).type.upper()))


def stock_overrides(dispatch_key: str) -> str:
    """The lookups whose kernel for this key is not the one built into torch, which changes the baseline."""
    # torch generates the files that register its built-in kernels.
    replaced = re.compile(rf"^{dispatch_key}: registered at (?!.*Register\w+\.cpp:)", re.MULTILINE)
    names = filter(_LOOKUPS.fullmatch, torch._C._dispatch_get_all_op_names())
    found = {name.partition(".")[0] for name in names if replaced.search(torch._C._dispatch_dump(name))}
    return ",".join(sorted(name.removeprefix("aten::") for name in found))
