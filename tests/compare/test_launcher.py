import os
import sys
from multiprocessing import Pipe

import psutil
import pytest

from suites.comparison import sides
from suites.engine.launchers import ForkServer
from suites.model.config import CompareConfig
from suites.model.errors import UsageError


def interpreter(folder, flags=""):
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" {flags} "$@"\n')
    python.chmod(0o755)
    return str(python)


@pytest.mark.parametrize(("flags", "cause"), [("-S", "No module named"), ("--no-such-flag", "3.11 or later")])
def test_a_python_that_cannot_run_the_harness_is_named(tmp_path, flags, cause):
    config = CompareConfig(device="cpu", head_python=interpreter(tmp_path, flags))
    with (
        sides.set_up(config, False) as both,
        pytest.raises(UsageError, match=cause) as raised,
        sides.workers(both[1:]),
    ):
        pass
    assert config.head_python in str(raised.value)


@pytest.mark.parametrize(("same_python", "parents"), [(True, 1), (False, 4)])
def test_no_parent_serves_one_side_twice_unless_it_serves_both(same_python, parents, tmp_path):
    config, seen = (
        CompareConfig(device="cpu", head_python=None if same_python else interpreter(tmp_path)),
        set(),
    )
    with sides.set_up(config, False) as both:
        for _ in range(2):
            with sides.workers(both) as workers:
                seen |= {psutil.Process(worker._pid).ppid() for worker in workers}
    assert len(seen) == parents and not any(map(psutil.pid_exists, seen))


def test_a_forked_workers_kernels_use_openmp_as_stocks_do(tmp_path):
    (tmp_path / "telling.py").write_text(
        "import importlib, suites.engine.worker\n"
        "suites.engine.worker.serve = lambda connection, _: connection.send(\n"
        "    importlib.import_module('embedlab._forks').LIMIT_OPENMP is None)\n"
    )
    server = ForkServer(dict(os.environ), path=[str(tmp_path), *sys.path])
    server.imports = ["telling"]
    ours, theirs = Pipe()
    try:
        server.start([theirs.fileno(), 2, 2])
        assert ours.poll(120) and ours.recv()
    finally:
        server.close()
