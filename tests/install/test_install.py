"""The installed package, used from a new environment and another folder.

The new environment borrows this one's dependencies instead of downloading torch again. Set
EMBEDLAB_TEST_INSTALL=wheel,sdist,git to try more than the wheel.
"""

import os
import shutil
import site
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
import venv
from pathlib import Path

import pandas as pd
import pytest

from tests.compare.helpers import commit, git

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

pytest.importorskip("build")
pytest.importorskip("streamlit")


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package(kind, folder):
    source = folder / "source"  # a copy, because building writes into the tree
    for name in ("kernels", "suites", "dashboard", "results/reference"):
        if (ROOT / name).exists():
            shutil.copytree(
                ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
            )
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, source)
    if kind == "git":
        git(source, "init")
        commit(source, "release")
        return f"git+{source.as_uri()}"
    call(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", cwd=source)
    return next((source / "dist").iterdir())


@pytest.fixture(scope="module", params=os.environ.get("EMBEDLAB_TEST_INSTALL", "wheel").split(","))
def python(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    home = folder / "environment"
    venv.create(home, symlinks=True)
    # A folder named in a .pth file has its own .pth files ignored, so an editable embedlab stays out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    (home / "bin" / "ninja").symlink_to(
        shutil.which("ninja", path=sysconfig.get_path("scripts")) or shutil.which("ninja")
    )
    python = home / "bin" / "python"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call(python, "-m", "pip", "install", *offline, package(request.param, folder), cwd=folder)
    shutil.rmtree(folder / "source")
    return python


def test_every_source_file_is_installed(python, tmp_path):
    find = "from importlib.util import find_spec as f; print(*(f(n).origin for n in {}), sep='\\n')"
    folders = {
        "embedlab": ROOT / "kernels/embedlab",
        "suites": ROOT / "suites",
        "dashboard": ROOT / "dashboard",
    }
    origins = call(python, "-c", find.format(list(folders)), cwd=tmp_path).splitlines()
    for source, origin in zip(folders.values(), origins, strict=True):
        installed = Path(origin).parent
        assert installed.is_relative_to(python.parents[1])
        files = [path for path in source.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert [path for path in files if not (installed / path.relative_to(source)).exists()] == []


def test_a_run_lands_in_the_current_folder_and_the_dashboard_shows_it(python, tmp_path):
    before = set(python.parents[1].rglob("*.parquet"))
    filters = [
        "--preset",
        "smoke",
        "--suite",
        "embedding",
        "--lookups",
        "64",
        "--rows",
        "50",
        "-k",
        "/backward",
    ]
    call(python, "-m", "suites.run", "--device", "cpu", *filters, "--impl", "torch,embedlab", cwd=tmp_path)
    (path,) = (tmp_path / "results").glob("*.parquet")
    rows = pd.read_parquet(path)
    assert set(rows["impl"]) == {"torch", "embedlab"}
    assert set(rows["status"]) == {"ok"}
    assert set(python.parents[1].rglob("*.parquet")) == before

    show = """
from importlib.resources import files
from streamlit.testing.v1 import AppTest
app = AppTest.from_file(str(files("dashboard") / "app.py"), default_timeout=120).run()
assert not app.exception, app.exception
print([option for box in app.selectbox for option in box.options], [box.value for box in app.selectbox])
"""
    assert rows["run_id"][0] in call(python, "-c", show, cwd=tmp_path)


def test_the_dashboard_serves(python, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [python, "-m", "dashboard", "--no-browser", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stdin=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                try:
                    assert direct.open(f"http://127.0.0.1:{port}/_stcore/health", timeout=10).read() == b"ok"
                    return
                except OSError:
                    time.sleep(0.2)
            pytest.fail("the dashboard never answered")
        finally:
            server.terminate()


def test_the_console_command_is_not_shadowed_by_the_users_files(python, tmp_path):
    for name in ("dashboard", "suites"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user\\'s own file')")
    command = python.with_name("embedlab")
    for name in ("run", "compare", "history", "dashboard", "doctor", "gpu-check"):
        assert call(command, name, "--help", cwd=tmp_path).startswith(f"usage: embedlab {name}")
    case = ["--preset=smoke", "--device=cpu", "-k", "gather/small/layout=rows/forward", "--impl=torch"]
    assert "Next:    embedlab dashboard results" in call(command, "run", *case, cwd=tmp_path)


def test_gpu_check_exits_2_without_a_gpu_and_builds_nothing(python, tmp_path):
    (foreign := tmp_path / "packages/tests").mkdir(parents=True)
    (foreign / "__init__.py").write_text("raise SystemExit('another project')")
    variables = {
        "CUDA_VISIBLE_DEVICES": "",
        "EMBEDLAB_CACHE": tmp_path / "cache",
        "PYTHONPATH": foreign.parent,
    }
    command = [python.with_name("embedlab"), "gpu-check"]
    done = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT | variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: there is no GPU to check, because torch ")
    assert [path.name for path in tmp_path.iterdir()] == ["packages"]
