"""accumulate=True: later micro-batches add only their rows, and nothing that could tell sees a difference."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import embedlab
from suites.devices.cpu import Cpu
from tests.ops.oracles import BF16, F32, assert_same_bits, skewed, values
from tests.ops.ranks import run_ranks

ROWS, DIM = 3000, 24


def ids(seed):
    return skewed(ROWS, 6, 20, seed=seed)


def tied(table, seed, **extra):
    return functional.linear(embedlab.embedding(ids(seed), table, **extra), table)


SPARSE_LOOKUPS = {
    "stock's": lambda t, ids: functional.embedding(ids, t, sparse=True),
    "our": lambda t, ids: embedlab.embedding(ids, t, sparse=True),
    "an elementwise": lambda t, ids: t.gather(0, ids, sparse_grad=True),
    "an indirect": lambda t, ids: functional.embedding(ids, t.clone(), sparse=True),
}


def beside(mode, lookup):
    return lambda t, seed, **extra: torch.cat(
        [embedlab.embedding_bag(ids(seed), t, mode=mode, **extra).flatten(), lookup(t, ids(seed)).flatten()]
    )


MODELS = {
    "embedding": lambda t, seed, **extra: embedlab.embedding(ids(seed), t, **extra),
    "options": lambda t, seed, **extra: embedlab.embedding(
        ids(seed), t, int(ids(seed)[0, 0]), scale_grad_by_freq=True, **extra
    ),
    "mean": lambda t, seed, **extra: embedlab.embedding_bag(ids(seed), t, **extra),
    "max": lambda t, seed, **extra: embedlab.embedding_bag(
        ids(seed).view(-1), t, torch.tensor([0, 0, 70]), mode="max", **extra
    ),
    "gather": lambda t, seed, **extra: embedlab.gather(t, 0, ids(seed), **extra),
    "thrice": lambda t, seed, **extra: torch.cat(
        [embedlab.embedding(ids(seed), t, **extra) for _ in range(3)]
    ),
    "mixed": lambda t, seed, **extra: torch.cat(
        [embedlab.embedding_bag(ids(seed), t, mode=mode, **extra) for mode in ("mean", "max")]
    ),
    "tied": tied,
    **{
        f"{mode} beside {name} sparse lookup": beside(mode, lookup)
        for mode in ("mean", "max")
        for name, lookup in SPARSE_LOOKUPS.items()
    },
    "transposed": lambda t, seed, **extra: (
        embedlab.embedding(ids(seed), t, **extra) + (t.t() * torch.ones(DIM, ROWS).to(t)).sum(1)
    ),
    "scaled": lambda t, seed, **extra: embedlab.embedding(ids(seed), t.tanh(), **extra),
    "checkpointed": lambda t, seed, **extra: checkpoint(
        lambda t: embedlab.embedding(ids(seed), t, **extra).sin(), t, use_reentrant=False
    ),
}


def micro_batch(model, table, seed, accumulate, **options):
    out = MODELS[model](table, seed, accumulate=accumulate)
    out.backward(values(*out.shape, dtype=out.dtype, seed=seed), **options)


def accumulated(model, accumulate, dtype=F32, prepare=lambda table: None):
    table = values(ROWS, DIM, dtype=dtype).requires_grad_()
    prepare(table)
    for seed in range(3):
        micro_batch(model, table, seed, accumulate)
    return table.grad


@pytest.mark.parametrize("dtype", [F32, BF16, torch.float16])
@pytest.mark.parametrize("model", MODELS)
def test_the_bits_do_not_change(device, model, dtype):
    assert_same_bits(accumulated(model, True, dtype), accumulated(model, False, dtype))


@pytest.mark.parametrize("model", ["embedding", "gather"])
def test_a_table_that_is_not_contiguous_gets_the_same_bits(device, model):
    def transpose(table):
        table.data = table.data.t().contiguous().t()

    assert_same_bits(*(accumulated(model, accumulate, prepare=transpose) for accumulate in (True, False)))


@pytest.mark.parametrize("model", ["embedding", "options", "mean", "max", "gather", "thrice", "checkpointed"])
@pytest.mark.parametrize("named", [False, True])
def test_a_later_micro_batch_makes_nothing_table_sized(model, named):
    table = values(ROWS, DIM).requires_grad_()
    micro_batch(model, table, 0, True)
    inputs = [table] if named else None
    ours, dense = (
        Cpu().peak_bytes(lambda a=a: micro_batch(model, table, 1, a, inputs=inputs)) for a in (True, False)
    )
    assert ours < table.nbytes / 2 < table.nbytes <= dense


def test_a_tied_head_leaves_the_lookups_gradient_sparse():
    table = values(ROWS, DIM).requires_grad_()
    micro_batch("tied", table, 0, True)
    with torch.profiler.profile() as profile:
        micro_batch("tied", table, 1, True)
    assert any("sparse_coo" in event.name for event in profile.events())


def test_a_hook_on_the_accumulator_sees_a_dense_gradient():
    table, layouts = embedlab.Embedding(ROWS, DIM, accumulate=True), []
    accumulator = torch.autograd.graph.get_gradient_edge(table.weight).node
    accumulator.register_hook(lambda _, given: layouts.append(given[0].layout))
    for seed in range(2):
        table(ids(seed)).sum().backward()
    assert layouts == [torch.strided] * 2


def test_hooks_see_what_they_would_without_it():
    def watched(accumulate):
        seen = []

        def prepare(table):
            table.register_hook(lambda grad: seen.append(grad) or grad.clamp(-1, 1))
            table.register_post_accumulate_grad_hook(lambda table: seen.append(table.grad.clone()))

        return [accumulated("embedding", accumulate, prepare=prepare), *seen]

    for got, want in zip(watched(True), watched(False), strict=True):
        assert_same_bits(got, want)


@pytest.mark.filterwarnings("ignore:Anomaly Detection", "ignore:Using backward")
def test_whoever_is_handed_the_gradient_gets_a_dense_one():
    table = values(ROWS, DIM).requires_grad_()
    table.grad, layouts = torch.zeros_like(table), []

    def loss():
        return embedlab.embedding(ids(0), table, accumulate=True).square().sum()

    layouts.append(torch.autograd.grad(loss(), table)[0].layout)
    layouts.append(
        torch.func.grad(lambda t: embedlab.embedding(ids(0), t, accumulate=True).sum())(table).layout
    )
    out = embedlab.embedding(ids(0), table, accumulate=True)
    out.grad_fn.register_hook(lambda grads, _: layouts.append(grads[0].layout))
    out.sum().backward()
    with torch.autograd.detect_anomaly():
        loss().backward()
    loss().backward(create_graph=True)
    assert [*layouts, table.grad.layout] == [torch.strided] * 4
    assert table.grad.requires_grad


def test_convert_and_a_dense_optimizer():
    def trained(accumulate):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(ROWS, DIM), nn.Linear(DIM, 1))
        optimizer = torch.optim.AdamW(embedlab.convert(model, accumulate=accumulate).parameters())
        assert model[0].accumulate is accumulate
        for step in range(4):
            for seed in range(3):
                model(ids(step + seed)).sum().backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=step % 2)
        return model[0].weight

    assert_same_bits(trained(True), trained(False))
    assert not embedlab.convert(nn.Embedding(3, 2, sparse=True), accumulate=True).accumulate


@pytest.mark.parametrize("options", [{"sparse": True}, {"algorithm": "index_add"}], ids=str)
def test_it_needs_a_dense_sorted_gradient(options):
    with pytest.raises(ValueError, match="accumulate=True needs sparse=False and algorithm='sorted'"):
        embedlab.Embedding(3, 2, accumulate=True, **options)


def test_ddp_with_no_sync_and_with_our_optimizers(tmp_path):
    first, second = run_ranks("training", tmp_path)
    for name in first:
        assert_same_bits(first[name], second[name])
    for name in ("accumulate", "bucket view"):
        assert_same_bits(first[name], first["dense"])
    torch.testing.assert_close(first["sparse"], first["dense"])
    assert not torch.equal(first["dense"], first["initial"])
