"""Which nvcc a build takes, what it says without one, and when scripts/setup installs one."""

import os
import shutil
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
import torch

from embedlab import BuildError, toolchain
from embedlab.build import cuda, nvcc_wheels
from scripts import install_nvcc

ROOT = Path(__file__).resolve().parents[2]
PINNED = "cuda-toolkit[nvcc,cccl,cudart]==13.0.2"


def program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def nvcc(folder, release):
    return program(folder / "bin/nvcc", f"echo Cuda compilation tools, release {release}, V{release}.1")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One H100, a CUDA 13 torch and no nvcc. `a/bin` and `b/bin` are on PATH; `site` holds the packages."""
    for name in ("CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/a/bin{os.pathsep}{tmp_path}/b/bin")
    monkeypatch.setattr(toolchain, "_USUAL_CUDA_BIN", os.devnull)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda number: (9, 0))

    def from_name(name):
        if not (folder := tmp_path / f"site/{name}.dist-info").exists():
            raise metadata.PackageNotFoundError(name)
        return metadata.PathDistribution(folder)

    monkeypatch.setattr(metadata.Distribution, "from_name", from_name)
    install(tmp_path, "torch", 'Requires-Dist: cuda-toolkit[cublas]==13.0.2; platform_system == "Linux"')
    return tmp_path


def install(machine, name, fields="", files=""):
    folder = machine / f"site/{name}.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text(f"Name: {name}\n{fields}\n")
    (folder / "RECORD").write_text(files)


def install_wheels(machine, cub=True):
    install(machine, "nvidia-cuda-nvcc", files="nvidia/cu13/bin/nvcc,,\n")
    if cub:
        install(machine, "nvidia-cuda-cccl")
    return nvcc(machine / "site/nvidia/cu13", "13.0")


def test_the_extra_is_what_setup_installs():
    (need,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["cuda"]
    assert need.partition(";")[0] == nvcc_wheels.PACKAGE


def test_a_matching_nvcc_wins_wherever_it_is(machine, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(machine / "home"))
    older = nvcc(machine / "home", "12.8")
    program(machine / "a/bin/nvcc", "exit 1")
    assert toolchain.nvcc() == older
    from_wheels = install_wheels(machine)
    assert toolchain.nvcc() == from_wheels
    later_on_path = nvcc(machine / "b", "13.1")
    assert toolchain.nvcc() == later_on_path


def test_another_major_version_is_used_with_a_warning(machine):
    nvcc(machine / "a", "12.8")
    with pytest.warns(UserWarning, match="major version.*pip install"):
        cuda.library()


def test_an_nvcc_wheel_without_cub_does_not_count(machine):
    install_wheels(machine, cub=False)
    with pytest.raises(BuildError, match="found no nvcc") as failure:
        cuda.library()
    assert f"pip install '{PINNED}'" in str(failure.value)


def test_a_broken_nvcc_is_named(machine):
    program(machine / "a/bin/nvcc", "exit 1")
    with pytest.raises(BuildError, match=r"a/bin/nvcc does not run.*pip install"):
        toolchain.nvcc()


def test_a_torch_that_pins_nothing_gets_its_own_release(machine):
    install(machine, "torch")
    assert nvcc_wheels.requirement() == "cuda-toolkit[nvcc,cccl,cudart]==13.0.*"


def test_rocm(machine, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(BuildError, match=r"ROCm build.*--device cpu"):
        cuda.library()


@pytest.mark.parametrize("listed", ["", "7.5 8.0 9.0+PTX"])
def test_an_old_gpu(machine, monkeypatch, listed):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda number: (7, 0))
    with pytest.raises(BuildError, match=r"7\.5 or later, and this GPU has 7\.0.*--device cpu"):
        cuda.library()


@pytest.fixture
def pip_calls(machine, monkeypatch):
    calls = machine / "calls"
    calls.touch()
    python = program(machine / "python", f'echo "$*" >>"{calls}"; exit ${{PIP_STATUS:-0}}')
    monkeypatch.setattr("sys.executable", str(python))
    return calls


@pytest.mark.parametrize(
    ("gpu", "release", "installs"),
    [(True, None, True), (True, "12.8", True), (True, "13.1", False), (False, None, False)],
)
def test_the_wheels_come_unasked_only_where_needed(machine, monkeypatch, pip_calls, gpu, release, installs):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    if release:
        nvcc(machine / "a", release)
    assert install_nvcc.main(only_if_needed=True) is None
    assert pip_calls.read_text() == (f"-m pip install --quiet {PINNED}\n" if installs else "")


def test_a_failed_install_gives_the_command(monkeypatch, pip_calls):
    monkeypatch.setenv("PIP_STATUS", "1")
    assert f"pip install '{PINNED}'" in install_nvcc.main(only_if_needed=False)


def test_cuda_12_has_no_nvcc_wheel(monkeypatch, pip_calls):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert "Install the CUDA 12.8 toolkit" in install_nvcc.main(only_if_needed=True)
    assert pip_calls.read_text() == ""


@pytest.mark.parametrize(
    ("extras", "flag", "status"), [(["dev"], " --if-needed", 0), (["cuda", "dev"], "", 2)]
)
def test_setup_installs_nvcc_after_torch_and_fails_only_if_it_was_asked_for(tmp_path, extras, flag, status):
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/setup", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("pip", "nvidia-smi"):
        program(tmp_path / ".venv/bin" / name, "")
    body = f'[ "$1" = -c ] || echo "$*" >>"{tmp_path}/calls"; [ "${{1##*/}}" != install_nvcc.py ]'
    python = program(tmp_path / ".venv/bin/python", body)
    environment = {**os.environ, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    for _ in range(2):
        assert subprocess.run([tmp_path / "scripts/setup", *extras], env=environment).returncode == status
    assert (tmp_path / "calls").read_text().splitlines() == [
        "-m pip install --quiet --editable .[dev]",
        *[f"{tmp_path}/scripts/install_nvcc.py{flag}"] * 2,
    ]
