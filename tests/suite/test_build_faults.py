"""Builds that meet each other or are killed, and a damaged cache."""

import os
import shlex
import signal
import sys
import threading

import pytest
import torch

from embedlab import _native, toolchain
from embedlab.build import cache, checksums
from tests.suite.helpers import start, wait_for

BUILD = """
import ctypes, pathlib
from embedlab.build.cache import Library, build
source = pathlib.Path("source/answer.cpp").resolve()
print(ctypes.CDLL(str(build(Library("answer", "a test library", [source])))).answer())
"""


def write_source(folder):
    (folder / "source").mkdir()
    (folder / "source/answer.cpp").write_text(
        'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }'
    )


def test_a_killed_build_blocks_neither_of_the_next_two(tmp_path):
    write_source(tmp_path)
    here = shlex.quote(str(tmp_path))
    compiler = tmp_path / "slow-c++"
    compiler.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exit\necho "$*" >> {here}/calls\n'
        f"while [ -e {here}/hold ]; do sleep 0.1; done\n"
        f'exec {shlex.join(toolchain.cxx())} "$@"\n'
    )
    compiler.chmod(0o755)
    environment = {"EMBEDLAB_CACHE": str(tmp_path / "cache"), "CXX": shlex.quote(str(compiler))}

    def builder():
        return start([sys.executable, "-c", BUILD], tmp_path, env=environment, start_new_session=True)

    (tmp_path / "hold").touch()
    victim = builder()
    try:
        wait_for((tmp_path / "calls").exists, victim)
        os.killpg(victim.pid, signal.SIGKILL)
        victim.communicate()
        rivals = [builder(), builder()]
        wait_for(lambda: len((tmp_path / "calls").read_text().splitlines()) > 1, rivals[0])
    finally:
        (tmp_path / "hold").unlink()
    assert [rival.communicate(timeout=300)[0] for rival in rivals] == ["42\n", "42\n"]
    assert (tmp_path / "calls").read_text().count("-shared") == 1
    assert (tmp_path / "calls").read_text().count(" -c ") == 2  # the victim's, and one rival's
    assert not list((tmp_path / "cache").glob("*.work-*"))


def answer(folder, **environment):
    environment["EMBEDLAB_CACHE"] = str(folder / "cache")
    process = start([sys.executable, "-c", BUILD], folder, env=environment)
    return (*process.communicate(timeout=300), process.returncode)


def test_damaged_files_in_the_cache_are_built_again(tmp_path):
    write_source(tmp_path)
    assert answer(tmp_path)[0] == "42\n"
    (library,), (compiled,) = (tmp_path.glob(f"cache/{name}") for name in ("*.so", "objects/*.o"))
    os.truncate(library, 4096)
    compiled.write_bytes(bytes(compiled.stat().st_size))  # a crash can also leave the right size, of zeros
    output, errors, code = answer(tmp_path, PATH=str(tmp_path), CXX="")
    assert code == 1 and "is damaged" in errors and "BuildError" in errors
    output, errors, _ = answer(tmp_path)
    assert output == "42\n" and "is damaged" in errors and "1 of 1 files" in errors


@pytest.mark.parametrize("source", ["#include <moved.h>", "int renamed(); int answer = renamed();"])
@pytest.mark.parametrize(
    ("version", "untested"),
    [("2.99.0+cu140", True), ("2.16.0.dev20260101", True), ("2.12.1", True), ("2.16.1+cpu", False)],
)
def test_a_failure_on_an_untested_torch_names_one_that_works(
    tmp_path, monkeypatch, source, version, untested
):
    (path := tmp_path / "source/bindings.cpp").parent.mkdir()
    path.write_text(source)
    cache.torch_extension_tools()  # which reads the version when it is imported
    monkeypatch.setenv("EMBEDLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(toolchain.BuildError, match=r"moved\.h|renamed") as raised:
        _native.open_library(cache.build(cache.Library("answer", "a test library", [path], uses_torch=True)))
    assert (f"never been tested with torch {version}" in str(raised.value)) == untested
    assert str(raised.value).endswith(f"pip install 'torch=={toolchain.TESTED_TORCH[-1]}.*'") == untested


def test_a_file_reaches_the_disk_before_it_has_its_name(tmp_path, monkeypatch):
    draft, target, synced = tmp_path / "draft", tmp_path / "library.so", []
    draft.write_bytes(b"code")
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, target.exists())))
    checksums.keep(draft, target)
    assert (target.stat().st_ino, False) in synced and checksums.is_whole(target)


def test_a_build_that_waits_for_another_says_so(tmp_path, monkeypatch):
    write_source(tmp_path)
    monkeypatch.setenv("EMBEDLAB_CACHE", str(tmp_path / "cache"))
    library = cache.Library("answer", "a test library", [tmp_path / "source/answer.cpp"])
    waiting, rivals, compile = threading.Event(), [], cache._build

    def compile_once_a_rival_waits(*arguments):
        if not rivals:
            rivals.append(threading.Thread(target=cache.build, args=[library]))
            rivals[0].start()
            assert waiting.wait(60)
        compile(*arguments)

    said = []
    monkeypatch.setattr(cache, "_say", lambda text: (said.append(text), waiting.set()))
    monkeypatch.setattr(cache, "_build", compile_once_a_rival_waits)
    cache.build(library)
    rivals[0].join()
    assert said[0] == "waiting for another process that is building a test library ..."
    assert sum(text.startswith("building") for text in said) == 1
