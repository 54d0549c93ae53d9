"""Copy a side's source out of git, without writing to the user's checkout or index."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from suites.engine import provenance
from suites.engine.imports import is_installed
from suites.engine.provenance import git
from suites.model.config import Snapshot
from suites.model.errors import ComparisonError, UsageError

KERNELS = "kernels/embedlab"
FOLDERS = (KERNELS, "suites")
WORKING_TREE = "working tree"


@dataclass(frozen=True)
class Version:
    label: str
    commit: str | None  # of the repository that is compared
    root: Path  # the copy
    subject: str | None = None

    @property
    def has_kernels(self) -> bool:
        return (self.root / KERNELS / "__init__.py").is_file()

    def embedlab_commit(self) -> str | None:
        return self.commit if self.commit and self.has_kernels else provenance.commit().commit


def repository() -> Path:
    try:
        return provenance.top_of(Path.cwd())
    except UsageError as error:
        raise ComparisonError(f"comparing commits needs a git clone: {error}") from error


def export(repo: Path, ref: str | None, target: Path, whole: bool = False) -> Version:
    """Export a commit, or with no `ref` a snapshot of the working tree, so later edits do not matter.

    Only FOLDERS, unless `whole`: a plug-in may import or read any file.
    """
    commit, only = _resolve(repo, "HEAD" if ref is None else ref), () if whole else FOLDERS
    target.mkdir(parents=True, exist_ok=True)
    if ref is None:
        _copy_working_tree(repo, target, only)
    else:
        _copy_commit(repo, commit, target, only)
    subject = None if ref is None else provenance.describe(repo, commit)[1]
    return Version(ref or WORKING_TREE, commit, target, subject)


def export_installed(label: str, target: Path) -> Version:
    """The kernels that `import embedlab` finds."""
    spec = find_spec("embedlab")
    if not spec or not spec.origin:
        raise ComparisonError("embedlab is not installed in this Python")
    shutil.copytree(Path(spec.origin).parent, target / KERNELS)
    return Version(label, None, target)


def snapshot(repo: Path, source: Version) -> Snapshot:
    """Where a side's plug-ins find the repository's modules."""
    folders = [source.root, source.root / "src"]
    for name in _installed_from(repo):  # `pip install .` leaves one commit's copy, which no side may use
        found = [path.parent for path in source.root.rglob("__init__.py") if path.parent.name == name]
        found += source.root.rglob(f"{name}.py")
        folders += [min(found, key=lambda path: len(path.parts)).parent] if found else []
    return Snapshot(repo, source.root, tuple(dict.fromkeys(folders)))


def _installed_from(repo: Path) -> Iterator[str]:
    for package in metadata.distributions():
        url = urlsplit(json.loads(package.read_text("direct_url.json") or "{}").get("url", ""))
        if url.scheme == "file" and Path(unquote(url.path)).resolve().is_relative_to(repo):
            yield from {
                file.parts[0].removesuffix(".py") for file in package.files or () if file.suffix == ".py"
            }


def _copy_commit(repo: Path, commit: str, target: Path, only: Sequence[str]) -> None:
    """Through an index of its own, since `git archive` leaves out whatever is marked export-ignore."""
    entries = git(repo, "ls-tree", "-rz", commit, "--", *only)
    with TemporaryDirectory() as folder:
        index = Path(folder) / "index"
        git(
            repo,
            "-c",
            "core.splitIndex=false",
            "update-index",
            "-z",
            "--index-info",
            index=index,
            feed=entries,
        )
        git(repo, "checkout-index", "--all", f"--prefix={target}/", index=index)
    for entry in os.fsdecode(entries).split("\0"):
        about, _, name = entry.partition("\t")
        if about.startswith("160000") and (repo / name / ".git").exists():  # a submodule that is checked out
            try:
                _copy_commit(repo / name, about.split()[2], target / name, ())
            except UsageError as error:
                raise ComparisonError(f"the submodule {name} lacks {about.split()[2]}: fetch it") from error


def _copy_working_tree(repo: Path, target: Path, only: Sequence[str]) -> None:
    listing = git(repo, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *only)
    for name in set(filter(None, os.fsdecode(listing).split("\0"))):
        path = repo / name  # the index still lists deleted files
        if (path.is_file() or path.is_symlink()) and not is_installed(Path(name)):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target / name, follow_symlinks=False)
        elif (path / ".git").exists():
            _copy_working_tree(path, target / name, ())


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
