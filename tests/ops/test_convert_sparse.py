"""Which tables `convert(model, sparse=True)` switches, and which it leaves and names."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import embedlab

IDS = torch.tensor([[1, 2, 2], [3, 1, 0]])


def layouts(model):
    return {
        name: m.sparse for name, m in model.named_modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)
    }


@pytest.mark.filterwarnings("error:embedlab")
@pytest.mark.parametrize(
    "table",
    [
        nn.Embedding(5, 4, padding_idx=2, max_norm=1.0),
        nn.Embedding(5, 4, scale_grad_by_freq=True),
        nn.Embedding(5, 4, dtype=torch.bfloat16),
        nn.EmbeddingBag(5, 4, mode="mean", scale_grad_by_freq=True),
        embedlab.Embedding(5, 4, accumulate=True),
        embedlab.EmbeddingBag(5, 4, mode="sum", algorithm="index_add"),
    ],
    ids=repr,
)
def test_the_gradient_is_the_dense_one_coalesced(table):
    found = []
    for sparse in (True, False):
        module = embedlab.convert(embedlab.convert(copy.deepcopy(table), sparse=True), sparse=sparse)
        found += torch.autograd.grad(module(IDS).square().sum(), module.weight)
    assert found[0].is_coalesced() and not found[1].is_sparse
    assert found[0].to_dense().equal(found[1])


def test_it_leaves_and_names_the_tables_that_need_a_dense_gradient():
    model = nn.ModuleDict(
        {name: nn.Embedding(5, 4) for name in ("plain", "twin", "words", "hooked", "pruned", "of_max")}
    )
    model.update({"head": nn.Linear(4, 5), "most": nn.EmbeddingBag(5, 4, mode="max")})
    model["narrow"] = nn.Embedding(5, 4, dtype=torch.float16)
    model.head.weight, model.twin.weight = model.words.weight, model.plain.weight
    model.of_max.weight = model.most.weight
    model.hooked.weight.register_hook(lambda grad: grad.clamp(-1, 1))
    prune.identity(model.pruned, "weight")
    with pytest.warns(UserWarning, match="gradients dense") as caught:
        embedlab.convert(model, sparse=True)
    assert str(caught[0].message).split(": ", 1)[1].split("; ") == [
        "words (it is tied to head.weight)",
        "hooked (a hook on its weight may expect a dense gradient)",
        "pruned (its weight is computed or sharded)",
        "of_max (it is tied to most)",
        "most (a max bag has no sparse gradient)",
        "narrow (torch cannot add sparse float16 gradients on a CPU)",
    ]
    assert [name for name, sparse in layouts(model).items() if sparse] == ["plain", "twin"]
    assert isinstance(model.words, embedlab.Embedding)
    sum(model[name](IDS).sum() for name in [*layouts(model), "narrow"]).backward()
    assert {name: model[name].weight.grad.is_sparse for name in ("plain", "words", "most")} == {
        "plain": True,
        "words": False,
        "most": False,
    }


def test_a_subclass_keeps_its_dense_gradient():
    class Scaled(nn.Embedding):
        pass

    model = nn.Sequential(Scaled(5, 4), embedlab.EmbeddingBagCollection([2, 3], 4))
    with pytest.warns(UserWarning, match=r"0 \(Scaled\)"):
        embedlab.convert(model, sparse=True)
    assert layouts(model) == {"0": False, "1": True} and model[1].coalesce


def test_the_options_that_are_given_win_and_a_bad_one_changes_nothing():
    table = embedlab.convert(nn.Embedding(5, 4), sparse=True, coalesce=False)
    assert (table.sparse, table.coalesce, embedlab.convert(table).sparse) == (True, False, True)
    table = nn.Embedding(5, 4)
    with pytest.raises(ValueError, match="coalesce=True needs"):
        embedlab.convert(table, sparse=True, algorithm="index_add")
    with pytest.raises(TypeError, match="'sparse' must be bool"):
        embedlab.convert(table, sparse="yes")
    assert type(table) is nn.Embedding and not table.sparse
