"""Ordinary tensors skip the parser of torch.ops. Nothing but the time may show it."""

import re
import subprocess
import sys
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import embedlab
from embedlab import _calls, _native

TABLE, INDEX, OFFSETS = torch.arange(12.0).view(4, 3), torch.tensor([2, 0, 1]), torch.tensor([0, 2])
CALLS = {
    "embedding": lambda table: embedlab.embedding(INDEX, table),
    "bags": lambda table: embedlab.embedding_bag(INDEX, table, OFFSETS, mode="sum"),
    "2-D bags": lambda table: embedlab.embedding_bag(INDEX[None], table),
    "gather": lambda table: embedlab.gather(table, -1, INDEX[None]),
    "index_select": lambda table: embedlab.index_select(table, 0, INDEX),
    "index_add": lambda table: embedlab.index_add(table, 0, INDEX, TABLE[:3], alpha=0.5),
    "scatter_add": lambda table: embedlab.scatter_add(table, 0, INDEX[None], TABLE),
    "options": lambda table: embedlab.embedding(INDEX, table, 0, None, 1, True, True, inplace=False),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def loaded():
    for call in CALLS.values():  # an op's first call takes the long way
        call(TABLE)


def outcome(call):
    try:
        return call().tolist()
    except Exception as error:
        return type(error), str(error)


def long_way(monkeypatch):
    monkeypatch.setattr(_calls, "shortcuts", {})


@each_call
@pytest.mark.parametrize("table", [TABLE, torch.nn.Parameter(TABLE)], ids=["tensor", "parameter"])
def test_ordinary_tensors_take_it(monkeypatch, call, table):
    call(table)
    monkeypatch.setattr(_calls, "_through_torch_ops", None)
    got = call(table)
    monkeypatch.undo()
    long_way(monkeypatch)
    want = call(table)
    assert torch.equal(got, want)
    assert (type(got), type(got.grad_fn)) == (type(want), type(want.grad_fn))


def test_it_answers_and_refuses_as_the_long_way_does(monkeypatch):
    odd = [
        None,
        [0],
        INDEX.float(),
        INDEX.short(),
        INDEX.to_sparse(),
        INDEX[0],
        INDEX[None],
        INDEX[None, None],
    ]
    odd += [INDEX.int(), INDEX + 2, -INDEX, INDEX[:0], INDEX.to("meta"), TABLE.long(), TABLE.to_sparse()]
    calls = []
    for x in odd:
        calls += [
            lambda x=x: embedlab.embedding(x, TABLE),
            lambda x=x: embedlab.embedding(INDEX, x),
            lambda x=x: embedlab.embedding_bag(x, TABLE),
            lambda x=x: embedlab.embedding_bag(x, TABLE, OFFSETS),
            lambda x=x: embedlab.embedding_bag(INDEX, x, OFFSETS),
            lambda x=x: embedlab.embedding_bag(INDEX, TABLE, x, include_last_offset=True),
            lambda x=x: embedlab.gather(TABLE, 0, x),
            lambda x=x: embedlab.gather(x, 0, INDEX),
            lambda x=x: embedlab.index_select(TABLE, 0, x),
            lambda x=x: embedlab.index_add(TABLE, 0, x, TABLE[:3]),
            lambda x=x: embedlab.scatter_add(TABLE, 0, INDEX[None], x),
        ]
    calls += [lambda dim=dim: embedlab.gather(TABLE, dim, INDEX[None]) for dim in (2, -3, True, 2**62, 2**63)]
    short = [outcome(call) for call in calls]
    assert {IndexError, ValueError, TypeError, RuntimeError} <= {
        each[0] for each in short if isinstance(each, tuple)
    }
    long_way(monkeypatch)
    assert short == [outcome(call) for call in calls]


@each_call
@pytest.mark.parametrize("kind", [TorchFunctionMode, TorchDispatchMode])
def test_modes_see_the_op(call, kind):
    seen = []

    def note(self, function, types, args=(), kwargs=None):
        seen.append(str(function))
        return function(*args, **(kwargs or {}))

    hook = "__torch_function__" if kind is TorchFunctionMode else "__torch_dispatch__"
    with type("Watcher", (kind,), {hook: note})():
        call(TABLE)
    assert sum(name.startswith("embedlab.") for name in seen) == 1


@each_call
def test_a_subclass_keeps_its_type(call):
    class Marked(torch.Tensor):
        pass

    assert type(call(TABLE.as_subclass(Marked))) is Marked


@each_call
@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_an_exception_from_a_hook_comes_through(call, error):
    def pack(tensor):
        raise error("from the hook")

    with torch.autograd.graph.saved_tensors_hooks(pack, pack), pytest.raises(error, match="from the hook"):
        call(TABLE.clone().requires_grad_())


@each_call
def test_it_keeps_no_reference(call):
    table = TABLE.clone()
    before = sys.getrefcount(table), sys.getrefcount(INDEX), table._use_count()
    out = weakref.ref(call(table))
    assert out() is None
    assert (sys.getrefcount(table), sys.getrefcount(INDEX), table._use_count()) == before


WITHOUT_IT = """
import dataclasses, pathlib, sys, torch, embedlab
from embedlab.build import libraries
broken = dataclasses.replace(libraries.shortcut(), sources=[pathlib.Path(sys.argv[1])])
libraries.shortcut = lambda: broken
print([embedlab.index_select(torch.arange(3), 0, torch.tensor([2])).item() for _ in range(2)])
"""


@pytest.mark.parametrize("source", ["#include <moved.h>", "int renamed(); int answer = renamed();"])
def test_a_torch_on_which_it_does_not_build_or_load_costs_only_its_speed(tmp_path, source):
    (path := tmp_path / "shortcut.cpp").write_text(f"{source}\n// {tmp_path}\n")  # never built before
    command = [sys.executable, "-c", WITHOUT_IT, path]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert first.stdout == second.stdout == "[2, 2]\n"
    assert "building the shortcut" in first.stderr and "building" not in second.stderr


def test_the_bindings_need_nothing_of_python_or_of_torchs_python_bindings():
    path = _native.locate("bindings")
    assert not re.findall(r" _?Py\w+|THP\w+", subprocess.check_output(["nm", "-Du", path], text=True))
    assert b"libtorch_python" not in path.read_bytes()
