"""When the libraries load: on demand, and around a fork."""

import subprocess
import sys

import pytest

import embedlab

FORK = """
import os, signal, sys, threading, time, torch
from embedlab import _native, embedding
inside, forked, parent = threading.Event(), threading.Event(), os.getpid()

def slowly(step, wait):
    def call(*args):
        if os.getpid() == parent and not inside.is_set():
            inside.set()
            wait()
        return step(*args)
    return call

if sys.argv[1] == "building":
    _native.build = slowly(_native.build, forked.wait)
else:  # a fork waits for this step, so it cannot wait for the fork
    _native.ctypes.CDLL = slowly(_native.ctypes.CDLL, lambda: time.sleep(0.2))
loader = threading.Thread(target=_native.load)
loader.start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(int(embedding(torch.tensor([1]), torch.tensor([[0], [7]]))))
forked.set()
loader.join()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""

AFTER_OPENMP = """
import os, signal, sys, torch
torch.set_num_threads(2)
table, ids = torch.randn(100, 64), torch.randint(100, (400,))
base = torch.ones(2000, 64)  # large enough to use OpenMP

def look_up():
    import embedlab
    with embedlab.enabled():
        total = torch.nn.functional.embedding(ids, table).numpy().sum()
    # This copies `base` with one of stock's parallel loops.
    total += embedlab.index_add(base, 0, ids, embedlab.embedding(ids, table)).numpy().sum()
    return total, torch.get_num_threads()

def in_a_child(depth):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        print(*look_up(), flush=True)
        os._exit(in_a_child(depth - 1) if depth else 0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

if sys.argv[1] == "early":
    look_up()
assert in_a_child(1) == 0
print(*look_up())
"""

ON_DEMAND = """
import torch, embedlab
from embedlab import _native
assert embedlab.coverage() == {} and not _native.bindings.cache_info().currsize
embedlab.enable()
build = _native.build
def refuse(library):
    raise embedlab.BuildError("no compiler")
_native.build = refuse
try:
    torch.ones(2)[torch.tensor([1])]
except RuntimeError as error:
    print(error)
_native.build = build
print(torch.ones(2)[torch.tensor([1])].item(), embedlab.coverage())
"""


def printed(program, *arguments):
    embedlab.load()
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).splitlines()


@pytest.mark.parametrize("step", ["building", "opening"])
def test_a_child_forked_while_another_thread_loads_can_look_up(step):
    assert printed(FORK, step) == ["7"]


@pytest.mark.parametrize("imported", ["early", "only in the child"])
def test_a_child_forked_after_openmp_was_used_can_look_up(imported):
    child, grandchild, parent = printed(AFTER_OPENMP, imported)
    assert child == grandchild == parent and parent.endswith(" 2")


def test_a_fork_of_a_process_without_torch_keeps_openmp():
    program = """
import os
if os.fork() == 0:
    import torch, embedlab
    print(embedlab._forks.LIMIT_OPENMP, flush=True)
    os._exit(0)
os.wait()
"""
    assert printed(program) == ["None"]


def test_enable_loads_a_devices_kernels_at_its_first_lookup_or_says_why_not():
    assert printed(ON_DEMAND) == [
        "embedlab cannot load its kernels for cpu: no compiler",
        "1.0 {'index': Calls(ours=1, stock=0, reasons={}, inductor=0)}",
    ]
