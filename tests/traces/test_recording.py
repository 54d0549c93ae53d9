import pytest
import torch
from torch import nn, tensor

import embedlab
import suites
from suites.inputs.traces import TraceError
from tests.traces.helpers import contents, read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ids.npz"


def test_records_calls_in_order_and_leaves_the_model_alone(path):
    table, ids = nn.Embedding(50, 8), tensor([[4, 9], [4, 1]])
    with suites.record(path):
        output = table(ids)
        ids.fill_(2)  # a loader may reuse its buffer
        table(ids[0].int()).sum().backward()
    table(tensor([7]))
    trace = read(path)
    assert (contents(trace), trace.rows, trace.dim) == (([4, 9, 4, 1, 2, 2], None, None), 50, 8)
    assert torch.equal(output[0, 1], table.weight[9])
    assert table.weight.grad[2].tolist() == [2] * 8


@pytest.mark.parametrize("closed", [False, True])
def test_bags(path, closed):
    table = nn.EmbeddingBag(10, 4, mode="sum", include_last_offset=closed)
    with suites.record(path):
        table(tensor([[1, 2], [3, 4]]))
        table(tensor([5, 6]), tensor([0, 2] + [2] * closed), tensor([0.5, 2]))
    assert contents(read(path)) == ([1, 2, 3, 4, 5, 6], [0, 2, 4, 6, 6], [1, 1, 1, 1, 0.5, 2])


def test_several_tables(path):
    users, items = nn.Embedding(5, 2), nn.Embedding(5, 2)
    with suites.record(path):
        users(tensor([1]))
        items(tensor([2, 3]))
    assert read(path).indices.tolist() == [2, 3]
    assert "--table chooses among 0 'table0-5x2', 1 'table1-5x2'" in read(path).summary()
    assert read(path, table="0").indices.tolist() == [1]


def test_a_compiled_model(path):
    model = torch.compile(nn.Embedding(5, 2), fullgraph=True)
    with suites.record(path):
        model(tensor([3, 1]))
    assert read(path).indices.tolist() == [3, 1]


def test_a_failure_keeps_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(IndexError), suites.record(path):
        nn.Embedding(5, 2)(tensor([9]))
    with pytest.raises(TraceError, match="nothing recorded"), suites.record(path):
        pass
    assert [(file.name, file.read_bytes()) for file in path.parent.iterdir()] == [("ids.npz", b"old")]


def test_our_ops_are_recorded_as_stocks_are(path):
    def model(ops):
        weight, ids = torch.ones(9, 2), tensor([[1, 2], [8, 2]])
        with suites.record(path):
            ops.embedding(ids, weight)
            ops.embedding_bag(ids, weight, mode="max")
            ops.embedding_bag(ids[0], weight, tensor([0, 1, 2]), include_last_offset=True)
            ops.embedding_bag(ids[1], weight, tensor([0]), mode="sum", per_sample_weights=tensor([3.0, 4]))
        return contents(read(path))

    assert model(embedlab) == model(nn.functional)
