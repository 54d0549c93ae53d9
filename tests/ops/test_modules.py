import copy
import pickle

import pytest
import torch
from torch import nn, tensor

import embedlab
from tests.ops.oracles import skewed, values

PAIRS = [(embedlab.Embedding, nn.Embedding), (embedlab.EmbeddingBag, nn.EmbeddingBag)]


def runs_our_kernels(out):
    return out.grad_fn.name().startswith("Embedlab")


@pytest.mark.parametrize(("ours", "stock"), PAIRS)
def test_constructors_and_state_dicts_are_stocks(ours, stock):
    modules = []
    for kind in (ours, stock):
        torch.manual_seed(0)
        modules.append(kind(6, 3, padding_idx=-1, max_norm=1.5, dtype=torch.float64))
    torch.testing.assert_close(*(module.state_dict() for module in modules))
    assert repr(modules[0]) == repr(modules[1])
    modules[1].load_state_dict(modules[0].state_dict())
    outputs = [module(skewed(6, 4, 2)) for module in modules]
    torch.testing.assert_close(*outputs)
    assert runs_our_kernels(outputs[0])


@pytest.mark.parametrize(("ours", "stock"), PAIRS)
def test_from_pretrained_takes_the_extras_and_copies_keep_them(ours, stock):
    assert not ours.from_pretrained(values(6, 3)).weight.requires_grad
    module = ours.from_pretrained(values(6, 3), freeze=False, sparse=True, coalesce=True)
    for clone in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert isinstance(clone, stock)
        assert "coalesce=True" in repr(clone)
        assert torch.autograd.grad(clone(tensor([[1, 1]])).sum(), clone.weight)[0]._nnz() == 1
    with pytest.raises(ValueError, match="coalesce"):
        ours(6, 3, coalesce=True)


def test_convert_keeps_parameters_ties_and_hooks():
    model = nn.ModuleDict(
        {"words": nn.Embedding(6, 3), "bags": nn.EmbeddingBag(6, 3), "head": nn.Linear(3, 6)}
    )
    model.head.weight = model.words.weight
    parameters, calls = list(model.parameters()), []
    handle = model.words.register_forward_hook(lambda *_: calls.append(1))
    assert embedlab.convert(model) is model
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert model.head.weight is model.words.weight
    assert runs_our_kernels(model.words(tensor([[1]])))
    assert runs_our_kernels(model.bags(tensor([[1]])))
    handle.remove()
    model.words(tensor([1]))
    assert calls == [1]


def test_convert_names_the_subclasses_it_leaves():
    class Scaled(nn.Embedding):
        def forward(self, input):
            return super().forward(input) * 2

    model = nn.ModuleDict({"scaled": Scaled(2, 2)})
    with pytest.warns(UserWarning, match=r"scaled \(Scaled\)"):
        embedlab.convert(model)
    assert type(model.scaled) is Scaled


def test_convert_names_a_module_whose_forward_was_replaced():
    module = nn.Embedding(2, 2)
    module.forward = module.forward  # as libraries that wrap a model do
    with pytest.warns(UserWarning, match="the model"):
        embedlab.convert(module)
    assert type(module) is nn.Embedding


def test_a_gradient_penalty_on_a_padded_3d_batch():
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Embedding(20, 8, padding_idx=0), nn.Tanh(), nn.Linear(8, 1)).double()
    ours, batch = embedlab.convert(copy.deepcopy(stock)), skewed(20, 4, 5, 6)
    batch[..., 4:] = 0
    for model in (ours, stock):
        loss = model(batch).square().mean()
        gradients = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
        (loss + sum(g.square().sum() for g in gradients).sqrt()).backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (ours, stock)))
    assert not ours[0].weight.grad[0].any()


def test_convert_distilgpt2():
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    tokens = skewed(50257, 2, 24)

    def step():
        out = model(input_ids=tokens, labels=tokens)
        tables = model.transformer.wte.weight, model.transformer.wpe.weight
        return out.logits, torch.autograd.grad(out.loss, tables)

    logits, gradients = step()
    embedlab.convert(model)
    assert runs_our_kernels(model.transformer.wte(tokens))
    assert model.lm_head.weight is model.transformer.wte.weight
    new_logits, new_gradients = step()
    assert torch.equal(new_logits, logits)
    torch.testing.assert_close(new_gradients, gradients)


def test_convert_keeps_the_options_that_it_was_not_given():
    model = nn.Sequential(
        embedlab.Embedding(4, 8, max_norm=1.0, inplace=False, algorithm="index_add"),
        embedlab.EmbeddingBag(4, 8, sparse=True, coalesce=True),
        embedlab.EmbeddingBagCollection([2, 2], 8, accumulate=True),
    )
    before, table = repr(model), model[0].weight.detach().clone()
    embedlab.convert(model)[0](torch.arange(4))
    assert repr(model) == before and model[0].weight.equal(table)
    embedlab.convert(model, coalesce=False)
    assert repr(model) == before.replace(", coalesce=True", "") != before


def test_a_convert_that_is_refused_changes_nothing():
    model = nn.Sequential(nn.Embedding(4, 8), embedlab.Embedding(4, 8, algorithm="index_add"))
    with pytest.raises(ValueError, match="accumulate=True needs"):
        embedlab.convert(model, accumulate=True)
    assert type(model[0]) is nn.Embedding and not model[1].accumulate
