"""Starting the runner and watching it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

from suites import store
from suites.catalog.selection import select
from suites.cli import arguments
from suites.cli.run import parser
from suites.engine.worker import Worker
from suites.model.cases import Task
from suites.model.config import RunConfig, Settings

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["--device=cpu", "--preset=smoke", "--threads=1", "--retime=0"]
FORWARD = "embedding/small/forward/float32/int64"
COMMAND = [sys.executable, "-m", "suites.run"]


def start(command, cwd=ROOT, **options):
    paths = [str(ROOT), str(ROOT / "kernels"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | options.pop("env", {})
    pipe = subprocess.PIPE
    words = list(map(str, command))
    return subprocess.Popen(words, cwd=cwd, env=environment, stdout=pipe, stderr=pipe, text=True, **options)


def wait_for(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def only_run(folder):
    (path,) = store.list_files(folder)
    return store.read(path)


def examine(case, impl):
    """The untimed part of a row, measured in this process."""
    worker = Worker(Settings("cpu", torch.get_num_threads(), "system", "smoke"))
    return worker.check(Task(case, (impl,)))[impl]


def config(*argv):
    return RunConfig(**arguments.parse(parser(), argv))


def plan(*argv, device_type="cpu"):
    return select(config(*argv), device_type)
