"""Copy a side's source out of git, without writing to the user's checkout or index."""

import io
import shutil
import tarfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from suites.engine.provenance import git
from suites.model.errors import ComparisonError, UsageError

KERNELS = "kernels/embedlab"
FOLDERS = (KERNELS, "suites")


@dataclass(frozen=True)
class Source:
    label: str
    commit: str | None
    root: Path  # holds FOLDERS


def repository() -> Path:
    try:
        return Path(git(Path.cwd(), "rev-parse", "--show-toplevel").decode().strip())
    except UsageError as error:
        raise ComparisonError(f"comparing commits needs a git clone of embedlab: {error}") from error


def export(repo: Path, ref: str | None, target: Path) -> Source:
    """Export a commit, or with no `ref` a snapshot of the working tree, so later edits do not matter."""
    commit = _resolve(repo, "HEAD" if ref is None else ref)
    if ref is None:
        _copy_working_tree(repo, target)
    elif folders := git(repo, "ls-tree", "--name-only", commit, "--", *FOLDERS).decode().split():
        with tarfile.open(fileobj=io.BytesIO(git(repo, "archive", commit, "--", *folders))) as archive:
            archive.extractall(target, filter="data")
    label = ref or "working tree"
    if not (target / KERNELS / "__init__.py").is_file():
        raise ComparisonError(f"{label} has no {KERNELS} package to build")
    return Source(label, commit, target)


def export_installed(label: str, target: Path) -> Source:
    """The kernels that `import embedlab` finds, for comparisons that need no git."""
    spec = find_spec("embedlab")
    if not spec or not spec.origin:
        raise ComparisonError("embedlab is not installed in this Python")
    shutil.copytree(Path(spec.origin).parent, target / KERNELS)
    return Source(label, None, target)


def _copy_working_tree(repo: Path, target: Path) -> None:
    listing = git(repo, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *FOLDERS)
    for name in listing.decode(errors="surrogateescape").split("\0"):
        if (repo / name).is_file():  # the index still lists deleted files
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repo / name, target / name)


def _resolve(repo: Path, ref: str) -> str:
    try:
        return git(repo, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except UsageError:
        if git(repo, "rev-parse", "--is-shallow-repository").strip() == b"true":
            raise ComparisonError(
                f"{ref!r} is not in this shallow clone: run `git fetch --unshallow`, "
                "or give actions/checkout `fetch-depth: 0`"
            ) from None
        raise ComparisonError(f"unknown ref {ref!r}: it names no commit in {repo}") from None
