"""The parent of measuring processes: forks one for each socket that it is sent."""

import faulthandler
import gc
import inspect
import os
import signal
import socket
import sys
from importlib import import_module
from multiprocessing.connection import Connection
from typing import NoReturn

from suites.comparison.session import Session, describe_failure


def main(descriptor: int) -> None:
    faulthandler.enable()
    # Do once what every process would repeat. No op may run here: threads do not survive a fork.
    import_module("torch.fx.experimental.symbolic_shapes")  # autograd.grad's first call imports it
    import_module("filelock")
    # A miss makes inspect index every module's file, as registering an op with torch.library would.
    inspect.getmodule(compile("", "<nowhere>", "exec"))
    gc.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=descriptor)
    try:
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            if os.fork() == 0:
                requests.close()
                _serve(Connection(descriptors[0]))
            os.close(descriptors[0])
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # the command is gone, however it ended: leave nothing behind


def _serve(connection: Connection) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # builds need their compilers' exit codes
        session = Session()
        connection.send(("ok", os.getpid()))
        while True:
            method, arguments = connection.recv()
            try:
                connection.send(("ok", getattr(session, method)(*arguments)))
            except Exception as error:
                connection.send(describe_failure(error))
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
