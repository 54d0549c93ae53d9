"""A build compiles what changed and nothing else. A wrapper around the compiler counts the calls."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from embedlab import BuildError, toolchain
from embedlab.build import cache, libraries, sources
from tests.cuda import emulator

FILES = {
    "inner.h": "#define TENS 10\n",
    "outer.h": '#include "inner.h"\n',
    "tens.cpp": '#include "outer.h"\nint tens() { return TENS; }\n',
    "ones.cpp": '#pragma message "from ones"\nint ones() { return ONES; }\n',
    "total.cpp": "int tens(), ones();\n"
    'extern "C" __attribute__((visibility("default"))) int total() { return tens() + ones(); }\n',
}
ALL = ["ones", "tens", "total"]


class Project:
    def __init__(self, home):
        self.source, self.compiler, self._calls = home / "source $1", home / "counting-c++", home / "calls"
        self._real = shlex.join(toolchain.cxx())
        self.source.mkdir()
        for name, text in FILES.items():
            self.write(name, text)
        self.install_compiler()

    def write(self, name, text):
        (self.source / name).write_text(text)

    def install_compiler(self, first="", flags=""):
        self.compiler.write_text(
            f'#!/bin/sh\necho "$*" >>"{self._calls}"\n{first}\nexec {self._real} "$@" {flags}\n'
        )
        self.compiler.chmod(0o755)

    def library(self, source=None, **changes):
        sources = [(source or self.source) / f"{name}.cpp" for name in ALL]
        return replace(cache.Library("total", "a test library", sources, ["-DONES=1"]), **changes)

    def compiled(self):
        """The sources compiled since the last time of asking."""
        text = self._calls.read_text()
        self._calls.write_text("")
        return sorted(re.findall(r" -c .*/(\w+)\.cpp", text))

    def build(self, **changes):
        return ctypes.CDLL(str(cache.build(self.library(**changes)))).total(), self.compiled()


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setenv("EMBEDLAB_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("CXX", shlex.quote(str(project.compiler)))
    assert project.build() == (11, ALL)
    return project


def test_an_edited_source(project):
    project.write("ones.cpp", "int ones() { return 2; }")
    assert project.build() == (12, ["ones"])


def test_an_edited_header_even_with_its_old_date(project):
    before = (project.source / "inner.h").stat()
    project.write("inner.h", "#define TENS 20\n")
    os.utime(project.source / "inner.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.build() == (21, ["tens"])


@pytest.mark.parametrize("route", ["macro", "flag"])
def test_a_header_that_no_include_line_names(project, route):
    project.write("outer.h", '#define NAME "inner.h"\n#include NAME\n' if route == "macro" else "")
    flags = ["-DONES=1", *(["-include", str(project.source / "inner.h")] if route == "flag" else [])]
    assert project.build(cxx_flags=flags)[0] == 11
    project.write("inner.h", "#define TENS 20\n")
    assert project.build(cxx_flags=flags)[0] == 21


def test_a_new_header_that_hides_another(project, tmp_path):
    (tmp_path / "include").mkdir()
    (project.source / "inner.h").rename(tmp_path / "include/inner.h")
    assert project.build(include_dirs=[tmp_path / "include"])[0] == 11
    project.write("inner.h", "#define TENS 30\n")
    assert project.build(include_dirs=[tmp_path / "include"]) == (31, ["tens"])


def test_flags(project):
    assert project.build(cxx_flags=["-DONES=3"]) == (13, ALL)
    assert project.build(link_flags=["-lm"]) == (11, [])


def test_another_compiler_under_the_same_name(project):
    project.install_compiler(flags="-UONES -DONES=4")
    assert project.build() == (14, ALL)


def test_objects_of_two_compilers_behind_one_wrapper_never_mix(project, monkeypatch):
    monkeypatch.setattr(toolchain, "version", lambda compiler: "a later release")
    project.write("ones.cpp", "int ones() { return 2; }")
    assert project.build() == (12, ALL)


def test_another_torch(project, monkeypatch):
    assert project.build(uses_torch=True) == (11, ALL)
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert project.build(uses_torch=True) == (11, ALL)
    assert project.build() == (11, [])


def test_two_copies_built_at_once_share_their_objects(project, tmp_path):
    project.write("inner.h", "#define TENS 20\n")
    copies = [shutil.copytree(project.source, tmp_path / side) for side in ("base", "head")]
    (copies[1] / "ones.cpp").write_text("int ones() { return 2; }")
    with ThreadPoolExecutor() as pool:
        built = list(pool.map(cache.build, map(project.library, copies)))
    assert [ctypes.CDLL(str(path)).total() for path in built] == [21, 22]
    assert project.compiled() == ["ones", "tens"]


def test_mending_an_error_compiles_no_other_file_twice(project):
    project.write("total.cpp", "planted")
    with pytest.raises(BuildError, match=r"^building a test library failed: .*total\.cpp.*planted.*full log"):
        project.build(cxx_flags=["-DONES=5"])
    project.write("total.cpp", FILES["total.cpp"])
    assert project.build(cxx_flags=["-DONES=5"]) == (15, [*ALL, "total"])


def test_a_link_error_gives_its_cause(project):
    with pytest.raises(BuildError, match=r"failed: .*-lplanted"):
        project.build(link_flags=["-lplanted"])


def test_the_log_has_the_messages_of_reused_objects(project):
    project.write("inner.h", "#define TENS 20\n")
    assert project.build() == (21, ["tens"])
    assert "from ones" in cache.cached_path(project.library()).with_suffix(".log").read_text()


def test_an_edit_during_a_build_poisons_nothing(project):
    header = shlex.quote(str(project.source / "inner.h"))
    once = shlex.quote(str(project.source / "once"))
    project.install_compiler(
        f'case "$*" in *tens.cpp*) mkdir {once} && echo "#define TENS 70" >{header};; esac'
    )
    assert project.build() == (71, ["ones", "tens", "tens", "total"])
    project.write("inner.h", FILES["inner.h"])
    assert project.build() == (11, ["tens"])


def test_a_cached_library_needs_no_process_and_no_compiler(project, monkeypatch):
    built = cache.cached_path(project.library())
    toolchain._output.cache_clear()
    monkeypatch.delattr(subprocess, "Popen")
    assert cache.build(project.library()) == built
    project.compiler.unlink()
    assert cache.build(project.library()) == built
    with pytest.raises(BuildError, match="Fix CXX"):
        project.build(cxx_flags=["-DONES=2"])


@pytest.mark.parametrize(
    "library",
    [libraries.bindings(), libraries.cpu(), emulator.library("emulated", [])],
    ids=lambda library: library.name,
)
def test_our_libraries_include_nothing_that_their_hash_leaves_out(library):
    hashed = cache._read(library)
    everything = [*hashed, *sources.read([cache.CSRC])]
    used = {file.path for source in library.sources for file in sources.reachable(source, [], everything)}
    assert set(library.sources) < used <= {file.path for file in hashed}
