import pytest

from suites.compare import main
from suites.comparison.sources import KERNELS, export
from suites.model.errors import ComparisonError
from tests.compare.helpers import commit, git


@pytest.fixture
def repo(tmp_path):
    repo = tmp_path / "a repo"
    (repo / KERNELS).mkdir(parents=True)
    git(repo, "init")
    (repo / "README").write_text("no kernels yet")
    commit(repo, "empty")
    for version in ("one", "two"):
        (repo / KERNELS / "__init__.py").write_text(version)
        (repo / KERNELS / "doomed.py").touch()
        commit(repo, version)
    return repo


def test_export_leaves_the_checkout_alone(repo, tmp_path):
    (repo / KERNELS / "__init__.py").write_text("edited")
    (repo / KERNELS / "untracked.py").touch()
    (repo / KERNELS / "doomed.py").unlink()

    def snapshot():
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns) for path in repo.rglob("*") if path.is_file()
        }

    before = snapshot()
    old, new = export(repo, "one", tmp_path / "old"), export(repo, None, tmp_path / "new")
    assert snapshot() == before
    assert old.commit == git(repo, "rev-parse", "one")
    assert (old.root / KERNELS / "__init__.py").read_text() == "one"
    files = {path.name: path.read_text() for path in (new.root / KERNELS).iterdir()}
    assert files == {"__init__.py": "edited", "untracked.py": ""}


@pytest.mark.parametrize(
    ("ref", "cause"),
    [("nope", "unknown ref"), ("--all", "unknown ref"), ("", "unknown ref")],
)
def test_bad_refs(repo, tmp_path, ref, cause):
    with pytest.raises(ComparisonError, match=cause):
        export(repo, ref, tmp_path / "side")


def test_a_whole_export_has_submodules_and_what_an_archive_would_leave_out(repo, tmp_path):
    inner = repo / "inner"
    inner.mkdir()
    git(inner, "init")
    (repo / ".gitattributes").write_text("README export-ignore\n")
    for version in ("old", "new"):
        (inner / "helper.py").write_text(version)
        commit(inner, version)
        commit(repo, version)
    for ref, version in (("old", "old"), (None, "new")):
        root = export(repo, ref, tmp_path / version, whole=True).root
        assert (root / "inner/helper.py").read_text() == version
        assert (root / "README").is_file()


@pytest.mark.parametrize(("head", "cause"), [("two", "empty has no kernels"), ("empty", "with --plugin")])
def test_commits_with_nothing_to_compare_do_not_pass(repo, head, cause, monkeypatch, capsys):
    monkeypatch.chdir(repo)
    assert main(["empty", head, "--device=cpu"]) == 2
    assert cause in capsys.readouterr().err


def test_shallow_clone_names_the_fix(repo, tmp_path):
    git(tmp_path, "clone", "--depth=1", repo.as_uri(), "shallow")
    with pytest.raises(ComparisonError, match="--unshallow"):
        export(tmp_path / "shallow", "HEAD~1", tmp_path / "side")
