"""The wheel of kernels/ alone, with its libraries built. The environment borrows this one's torch."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
import torch

from embedlab import BuildError
from embedlab.build import cache, prebuilt, toolchain

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names the x86 libraries")

PROGRAM = """
import hashlib, re, torch, embedlab
torch.manual_seed(0)
table, ids = torch.randn(50, 37, requires_grad=True), torch.randint(50, (40, 100))
embedlab.embedding_bag(ids, table).square().sum().backward()
with embedlab.enabled():
    table[ids].square().sum().backward()
assert embedlab.coverage()["index_put"].ours == 1
print(hashlib.sha256(repr(table.grad.tolist()).encode()).hexdigest())
print(*sorted(set(re.findall(r"prebuilt/(.+)[.]so", open("/proc/self/maps").read()))))
"""
OLD_CPU = "import torch; torch.cpu.get_capabilities = lambda: {'fma3': True, 'f16c': True}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "kernels", folder / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    command = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index"]
    subprocess.run(
        [*command, "./kernels"], cwd=folder, env=os.environ | {"TORCH_CUDA_ARCH_LIST": "9.0"}, check=True
    )
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture
def installed(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "packages", "zip")
    return tmp_path / "packages"


@pytest.fixture(scope="module")
def digest():
    return subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split()[0]


def run(installed, before="", compiler=False):
    bare = {"PATH": os.devnull, "CXX": "", "EMBEDLAB_CACHE": str(installed.parent / "cache")}
    environment = os.environ | {"PYTHONPATH": str(installed)} | ({} if compiler else bare)
    command = [sys.executable, "-c", before + PROGRAM]
    return subprocess.run(command, cwd=installed.parent, env=environment, capture_output=True, text=True)


def test_it_runs_with_an_empty_cache_and_no_compiler(installed, digest):
    done = run(installed)
    cpu = "cpu-avx512" if torch.backends.cpu.get_cpu_capability() == "AVX512" else "cpu-avx2"
    assert done.stdout.split() == [digest, "bindings", cpu, "shortcut"], done.stderr
    assert not (installed.parent / "cache").exists()


def test_it_holds_the_kernels_and_asks_only_for_what_they_need(wheel):
    with zipfile.ZipFile(wheel) as files:
        names = files.namelist()
        needs = message_from_bytes(files.read("embedlab-0.1.0.dist-info/METADATA")).get_all("Requires-Dist")
    assert {name.partition("/")[0] for name in names} == {"embedlab", "embedlab-0.1.0.dist-info"}
    assert {"embedlab/prebuilt/cpu-avx2.so", "embedlab/prebuilt/cpu-avx512.so"} <= set(names)
    try:
        has_nvcc = toolchain.nvcc_matches_torch(toolchain.nvcc())
    except BuildError:
        has_nvcc = False
    assert ("embedlab/prebuilt/cuda.so" in names) == has_nvcc
    needs = [need for need in needs if "extra" not in need]
    assert [need.partition(">")[0] for need in needs] == ["filelock", "ninja", "setuptools", "torch"]
    whole = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(needs) <= set(whole["dependencies"]) and f"-{whole['version']}-" in wheel.name


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (OLD_CPU, "The wheel's kernels need avx2, which this CPU lacks."),
        ("import torch; torch.version.git_version = 'another'", f"was built for torch {torch.__version__} ("),
    ],
    ids=["older CPU", "another torch"],
)
def test_where_it_does_not_fit_and_cannot_compile_it_says_both(installed, before, reason):
    done = run(installed, before)
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 1 and "BuildError" in last and reason in last and "no C++ compiler" in last


def test_it_compiles_what_does_not_fit_or_load(installed, digest):
    (installed / "embedlab/prebuilt/bindings.so").write_bytes(b"made for another system")
    done = run(installed, OLD_CPU, compiler=True)
    assert done.stdout.split() == [digest, "shortcut"], done.stderr


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.setattr(prebuilt, "FOLDER", tmp_path)
    return lambda **fields: (tmp_path / "manifest.json").write_text(json.dumps(prebuilt.stamps() | fields))


def test_the_widest_vectors_that_the_cpu_has_are_chosen(wheel, manifest, monkeypatch):
    manifest(**json.loads(zipfile.Path(wheel, "embedlab/prebuilt/manifest.json").read_text()))
    real = torch.cpu.get_capabilities()
    for lacking, name in ((None, "cpu-avx512.so"), ("avx512_vl", "cpu-avx2.so")):
        has = {feature: feature != lacking for feature in real}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda has=has: has)
        assert prebuilt.path("cpu").name == name


@pytest.mark.parametrize(
    ("gpu", "fits"), [((7, 5), False), ((8, 0), False), ((8, 9), True), ((9, 0), True), ((12, 0), True)]
)
def test_cuda_kernels_are_taken_only_for_gpus_that_can_run_them(manifest, monkeypatch, gpu, fits):
    manifest(cuda=["sm_86", "sm_90", "compute_90"])
    (library := prebuilt.FOLDER / "cuda.so").touch()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: gpu)
    if fits:
        assert prebuilt.path("cuda") == library
    else:
        with pytest.raises(BuildError, match=rf"capability {gpu[0]}\.{gpu[1]}"):
            prebuilt.path("cuda")


def test_edited_source_is_not_served_by_the_old_libraries(manifest):
    manifest(source="before the edit")
    with pytest.raises(BuildError, match=f"{cache.CSRC.name} has changed"):
        prebuilt.path("bindings")
