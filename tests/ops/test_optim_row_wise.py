"""RowWiseAdagrad against its formula in float64, and against FBGEMM."""

import copy

import pytest
import torch
from torch import nn

import embedlab
from tests.ops.gradients import everything, gradient
from tests.ops.oracles import BF16, F32, F64, assert_same_bits, skewed, values
from tests.optional import require

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def by_formula(start, gradients, lr, eps=1e-8, initial_accumulator_value=0.0, maximize=False):
    table = start.double().reshape(len(start) if start.dim() else 1, -1)
    sums = torch.full((len(table),), initial_accumulator_value, dtype=F64)
    for grad in gradients:
        grad = grad.double().to_dense().reshape(table.shape)
        sums = sums + grad.square().mean(1)
        table = table + (lr if maximize else -lr) * grad / (sums.sqrt() + eps)[:, None]
    return [[table.reshape(start.shape).to(start.dtype)], {0: {"sum": sums.to(start.dtype)}}]


def trained(start, gradients, **settings):
    param = nn.Parameter(start.clone())
    optimizer = embedlab.optim.RowWiseAdagrad([param], **settings)
    for grad in gradients:
        param.grad = grad
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("cols", [1, 6, 32, 75])
@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("settings", [{}, {"eps": 0.1, "initial_accumulator_value": 0.5, "maximize": True}])
def test_it_follows_its_formula(device, settings, dtype, cols):
    start = values(90, cols, dtype=dtype)
    gradients = [gradient(start, step).coalesce() for step in range(4)]
    found = everything(trained(start, gradients, lr=0.1, **settings))
    torch.testing.assert_close(found, by_formula(start, gradients, 0.1, **settings))


@pytest.mark.parametrize(
    "start",
    [
        values(1)[0],
        values(7),
        values(7, 5),
        values(5, 7).T,
        values(4, 3, 2),
        values(4, 2, 3).mT,
        values(7, 9)[:, :4],
    ],
    ids=lambda start: f"{tuple(start.shape)}-{start.stride()}",
)
@pytest.mark.parametrize("layout", [torch.clone, torch.Tensor.to_sparse], ids=["dense", "elementwise"])
def test_other_parameters_have_a_row_for_each_index_of_their_first_dimension(start, layout):
    gradients = [layout(start + step) for step in range(3)]
    torch.testing.assert_close(
        everything(trained(start, gradients, lr=0.1)), by_formula(start, gradients, 0.1)
    )


def test_dense_and_sparse_gradients_give_the_same_bits(device):
    start = values(90, 20)
    gradients = [gradient(start, step, 30).coalesce() for step in range(3)]
    found = [everything(trained(start, each)) for each in (gradients, [g.to_dense() for g in gradients])]
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("cols", [4, 36, 128])
def test_it_agrees_with_fbgemm(cols):
    require("fbgemm_gpu")
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    theirs = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(200, cols, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
    )
    (table,), ((sums,),) = theirs.split_embedding_weights(), theirs.split_optimizer_states()
    ours = embedlab.EmbeddingBag.from_pretrained(table.clone(), freeze=False, mode="sum", sparse=True)
    optimizer, offsets = embedlab.optim.RowWiseAdagrad(ours.parameters()), torch.arange(0, 129, 4)
    for step in range(20):
        indices, upstream = skewed(200, 128, seed=step), values(32, cols, seed=step)
        theirs(indices, offsets).backward(upstream)
        ours(indices, offsets[:-1]).backward(upstream)
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(everything(optimizer), [[table], {0: {"sum": sums}}], rtol=1e-5, atol=1e-6)


def test_a_16_bit_table_resumes_with_its_float32_state():
    start = values(90, 8, dtype=BF16)
    gradients = [gradient(start, step) for step in range(3)]
    first = trained(start, gradients[:2])
    (table,), _ = everything(first)
    second = embedlab.optim.RowWiseAdagrad([table := nn.Parameter(table)], lr=9)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    table.grad = gradients[2]
    second.step()
    (want,), state = everything(trained(start, gradients))
    assert_same_bits(table, want)
    assert_same_bits(second.state[table]["sum"], state[0]["sum"])
    assert (state[0]["sum"].dtype, state[0]["sum"].shape) == (F32, (90,))


def test_bad_options_state_and_parameters_are_refused():
    table, other = nn.Parameter(values(9, 4)), nn.Parameter(values(3).cfloat())
    with pytest.raises(ValueError, match="lr must not be negative"):
        embedlab.optim.RowWiseAdagrad([table], lr=-1)
    with pytest.raises(ValueError, match="has no weight_decay"):
        embedlab.optim.RowWiseAdagrad([{"params": [table], "weight_decay": 0.1}])
    with pytest.raises(ValueError, match=r"has shape \(9, 4\), .* needs \(9,\)"):
        embedlab.optim.RowWiseAdagrad([table]).load_state_dict(torch.optim.Adagrad([table]).state_dict())
    optimizer = embedlab.optim.RowWiseAdagrad([table, other])
    table.grad, other.grad = gradient(table, 0), torch.ones_like(other)
    with pytest.raises(ValueError, match="takes plain, real parameters"):
        optimizer.step()
    assert table.equal(values(9, 4)) and not optimizer.state
