"""Starting the runner and watching it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from suites import store

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["--device=cpu", "--preset=smoke", "--threads=1"]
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
