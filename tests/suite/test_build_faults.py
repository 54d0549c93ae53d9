"""First builds that meet each other, or are killed."""

import os
import shlex
import signal
import sys

from embedlab import toolchain
from tests.suite.helpers import start, wait_for

BUILD = """
import ctypes, pathlib
from embedlab._build import Library, build
source = pathlib.Path("source/answer.cpp").resolve()
print(ctypes.CDLL(str(build(Library("answer", "a test library", [source])))).answer())
"""


def test_a_killed_build_blocks_neither_of_the_next_two(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/answer.cpp").write_text(
        'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }'
    )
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
