"""The parent of workers: it forks one on request, and ends them all once the command is gone, even killed.

It imports nothing heavy unless it is told to, so a worker can start as fresh as a new interpreter.
"""

import inspect
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn


def main(descriptor: int, module: str, preload: bool, imports: Sequence[str]) -> NoReturn:
    """A worker calls `serve` of `module`. That module's `preload` says what its workers can share."""
    # A scheduler signals every process of a job. Dying before the command hears would be recorded as a crash.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # No op runs here, so a worker's kernels may use OpenMP, as stock's do, though they load after the fork.
    os.environ["EMBEDLAB_UNTHREADED_PARENT"] = str(os.getpid())
    if preload:
        with suppress(Exception):  # a worker will meet the same error, and report it
            _preload(module, imports)
    requests, workers = socket.socket(fileno=descriptor), set()
    with suppress(OSError):
        while (request := socket.recv_fds(requests, 32, 3))[0]:
            if descriptors := request[1]:
                if (answer := os.fork()) == 0:
                    requests.close()
                    _work(module, *descriptors)
                os.setpgid(answer, answer)
                workers.add(answer)
                for each in descriptors:
                    os.close(each)
            else:
                workers.remove(int(request[0]))
                answer = _end(int(request[0]))
            requests.send(b"%d" % answer)
    for worker in workers:
        _end(worker)
    os._exit(0)  # unloading torch takes a second


def _preload(module: str, imports: Sequence[str]) -> None:
    """Do once what every worker would repeat. No op may run here: threads and CUDA do not survive a fork."""
    import_module(module).preload()
    for name in ("filelock", *imports):
        import_module(name)
    # A miss makes inspect index every module's file, as registering an op with torch.library would.
    inspect.getmodule(compile("", "<nowhere>", "exec"))


def _end(worker: int) -> int:
    """Kill it and all that it started. Once it is reaped its memory is free, on a GPU too."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])


def _work(module: str, channel: int, heartbeat: int, log: int) -> NoReturn:
    connection = Connection(channel)
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        with suppress(OSError):  # when memory runs out, the kernel should end this process and no other
            Path("/proc/self/oom_score_adj").write_text("1000")
        import_module(module).serve(connection, heartbeat)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)
