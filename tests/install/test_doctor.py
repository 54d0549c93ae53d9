import sys

import pytest
import torch

from suites import doctor


@pytest.fixture
def examine(capsys):
    def examine():
        code = doctor.main([])
        lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()
        return code, {line.split()[1]: line for line in lines}

    return examine


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_reports_every_part(examine):
    code, lines = examine()
    assert code == 0
    assert set(lines) >= {"torch", "compiler", "nvcc", "GPU", "NVML", "noise"}
    assert torch.__version__ in lines["torch"]
    assert lines["GPU"].startswith("ok") == torch.cuda.is_available()


def test_what_blocks_a_build_fails_with_the_fix(examine, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", script(tmp_path / "old", '[ "$1" = --version ] && echo "old 4.8"'))
    monkeypatch.setenv("EMBEDLAB_CACHE", str(tmp_path / "old" / "cache"))
    code, lines = examine()
    assert code == 1
    assert lines["compiler"].startswith("FAIL") and "g++ 11" in lines["compiler"]
    assert lines["cache"].startswith("FAIL") and "EMBEDLAB_CACHE" in lines["cache"]


def test_cuda_gaps_only_warn(examine, monkeypatch, tmp_path):
    script(tmp_path / "bin" / "nvcc", "echo release 11.8")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "99.0")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    code, lines = examine()
    assert code == 0
    assert "11.8 does not match torch's CUDA 99.0" in lines["nvcc"]
    assert "pip install nvidia-ml-py" in lines["NVML"]


def test_missing_torch_is_named(examine, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    code, lines = examine()
    assert code == 1
    assert "pip install 'torch>=2.11'" in lines["torch"]
