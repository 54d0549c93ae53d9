"""A recording races exactly the calls that the model made."""

import numpy as np
import pytest
import torch
from torch import nn

import embedlab
import suites
from suites.cli import run
from suites.engine.trial import make_batches
from suites.model.errors import UsageError
from tests.suite.helpers import examine, only_run, plan


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Embedding(50, 8, padding_idx=-1, max_norm=1.5, norm_type=1, dtype=torch.bfloat16)
        self.items = nn.ModuleList([nn.EmbeddingBag(900, 16, mode="mean", sparse=True)])
        self.frozen = nn.EmbeddingBag(20, 4, mode="sum").requires_grad_(False)

    def forward(self):
        self.users(torch.randint(50, (4, 8), dtype=torch.int32))
        self.items[0](torch.randint(900, (64, 4)))
        self.frozen(torch.arange(6), torch.tensor([0, 0, 2]), torch.ones(6))


@pytest.fixture
def recording(tmp_path):
    model = Model()
    with suites.record(path := tmp_path / "model.npz"):
        for _ in range(6):
            model()
    return f"--trace={path}"


def test_each_call_keeps_its_op_size_options_dtypes_and_name(recording):
    tasks = plan(recording)
    assert [task.case.id for task in tasks] == [
        "embedding_bag/items.0-900x16-n256/mode=mean/forward/float32/int64",
        "embedding_bag/items.0-900x16-n256/mode=mean,sparse=coalesced/backward/float32/int64",
        "embedding/users-50x8-n32/max_norm=1.5,norm_type=1.0,padding_idx=49/forward/bfloat16/int32",
        "embedding/users-50x8-n32/padding_idx=49/backward/bfloat16/int32",
        "embedding_bag/frozen-20x4-n6/mode=sum,per_sample_weights/forward/float32/int64",
    ]
    assert [tasks[1].case.columns()[name] for name in ("site", "recorded_calls", "recorded_impl")] == [
        "items.0",
        6,
        "torch-sparse",
    ]
    indices, _, offsets = make_batches(tasks[-1].case, "cpu")[0].args
    assert (indices.tolist(), offsets.tolist()) == ([0, 1, 2, 3, 4, 5], [0, 0, 2])
    assert {examine(task.case, impl).status for task in tasks for impl in task.impls} == {"ok"}


def test_other_flags_read_it_as_a_trace(recording):
    assert {task.case.workload.name for task in plan(recording, "--preset=smoke", "--suite=embedding")} == {
        "model.npz-900x16-n1536"
    }
    for table in ("users", "0", "table0-50x8"):
        assert {task.case.workload.call.site for task in plan(recording, f"--table={table}")} == {"users"}
    with pytest.raises(UsageError, match=r"which has items\.0, users, frozen"):
        plan(recording, "--table=nothing")
    with pytest.raises(UsageError, match="cannot go with --dim"):
        plan(recording, "--replay", "--dim=4")


def ids(bound, *shape):
    return torch.randint(bound, shape)


CALLS = {
    "x[i]": ("index_select", 0, lambda x: x[ids(5, 7, 2) - 5]),
    "x[..., i]": ("index_select", 2, lambda x: x[..., ids(4, 9)]),
    "index_select": ("index_select", 1, lambda x: x.index_select(-2, ids(6, 9).int())),
    "ours": ("index_select", 1, lambda x: embedlab.index_select(x, 1, ids(6, 9))),
    "gather": ("gather", 1, lambda x: x.gather(1, ids(6, 3, 9, 2))),
    "expanded": (
        "gather",
        1,
        lambda x: torch.gather(x, 1, ids(6, 5, 3, 1).expand(5, 3, 4), sparse_grad=True),
    ),
    "take_along_dim": ("gather", 2, lambda x: x.take_along_dim(ids(4, 1, 6, 2), dim=-1)),
    "index_add_": ("index_add", 1, lambda x: torch.zeros(5, 3, 4).index_add_(1, ids(3, 6), x, alpha=2)),
    "index_put": ("index_add", 0, lambda x: torch.zeros(2, 6, 4).index_put((ids(2, 5),), x, accumulate=True)),
    "scatter_add": (
        "scatter_add",
        0,
        lambda x: torch.zeros(2, 6, 4).scatter_add(0, ids(2, 5, 1, 1).expand_as(x), x),
    ),
    "our add": (
        "scatter_add",
        2,
        lambda x: embedlab.scatter_add(torch.zeros(5, 6, 9), 2, ids(9, 5, 6, 4), x),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_raced_op_is_recorded_and_checked(tmp_path, name):
    op, dim, call = CALLS[name]
    with suites.record(path := tmp_path / "graph.npz"):
        output = call(torch.ones(5, 6, 4, requires_grad=True))
        torch.arange(9)[ids(9, 3)], torch.ones(9)[torch.ones(9) > 0]  # neither is raced
    forward, backward = plan(f"--trace={path}")
    assert (forward.case.suite, forward.case.workload.call.dim, backward.case.phase) == (op, dim, "backward")
    assert forward.case.columns()["site"].startswith("test_replay.py:")
    assert make_batches(backward.case, "cpu")[0].upstream.numel() == output.numel()
    for task in (forward, backward):
        assert {impl: examine(task.case, impl).reason for impl in task.impls} == dict.fromkeys(task.impls)
    with pytest.raises(UsageError, match="no embedding table; race its calls with --replay"):
        plan(f"--trace={path}", "--preset=smoke")


def test_calls_of_other_sizes_are_other_cases(tmp_path):
    table = nn.Embedding(9, 2).requires_grad_(False)
    with suites.record(path := tmp_path / "ids.npz", nn.ModuleDict({"words": table})):
        for count in (100, 104, 1000):
            table(ids(9, count))
    loads = [task.case.workload for task in plan(f"--trace={path}")]
    assert [(load.name, [len(batch.indices) for batch in load.batches]) for load in loads] == [
        ("words-9x2-n1000", [1000]),
        ("words-9x2-n100", [100, 104]),
    ]


@pytest.mark.parametrize(
    ("header", "phrase"), [('{"version": 9}', "upgrade"), ("{}", "damaged"), ("[", "damaged")]
)
def test_a_list_of_calls_that_cannot_be_read(tmp_path, header, phrase):
    np.savez(path := tmp_path / "ids.npz", **{"replay/calls": np.array(header)})
    with pytest.raises(UsageError, match=phrase):
        plan(f"--trace={path}")


def test_the_command_and_its_rerun(recording, tmp_path, capsys):
    assert run.main([recording, "--device=cpu", "-k", "items", f"--out={tmp_path}"]) == 0
    assert "items.0-900x16-n256  embedding_bag  6" in capsys.readouterr().out
    row = only_run(tmp_path).iloc[-1]
    assert [task.case.id for task in plan(*row["command"].split()[3:])] == [row["case"]]
