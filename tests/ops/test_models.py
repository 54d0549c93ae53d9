"""Unchanged models from other libraries, under embedlab.enable()."""

import copy

import pytest
import torch
import torch.nn.functional as F

import embedlab
from tests.ops.oracles import assert_same_bits, skewed, values
from tests.optional import require


def losses(model, loss_of, steps=4):
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        optimizer.step()
        seen.append(loss.item())
    return seen


def trains_as_on_stock(model, loss_of):
    """Returns the coverage."""
    want = losses(copy.deepcopy(model), loss_of)
    embedlab.coverage(reset=True)
    with embedlab.enabled():
        got = losses(model, loss_of)
    assert got == pytest.approx(want, rel=1e-4) and got[-1] < got[0]
    return embedlab.coverage()


@pytest.fixture
def geometric(monkeypatch):
    for name in ("index_select", "select"):  # importing it replaces these, which other tests compare with
        monkeypatch.setattr(torch, name, getattr(torch, name))
    return require("torch_geometric.nn")


@pytest.fixture
def graph():
    return values(500, 16), torch.stack([skewed(500, 20_000, seed=seed) for seed in (1, 2)])


def test_a_gcn_trains(geometric, graph):
    torch.manual_seed(0)
    model, labels = geometric.GCN(16, 32, 2, 4), skewed(4, 500)
    counts = trains_as_on_stock(model, lambda model: F.cross_entropy(model(*graph), labels))
    for op in ("index_select", "index_add", "scatter_add", "gather"):
        assert counts[op].ours >= 4 and not counts[op].stock
    assert set(counts["index"].reasons) == {"the index is a mask"}  # which finds the self-loops


def test_a_gcns_lookups_repeat_their_bits_at_any_thread_count(geometric, graph, set_threads):
    """Without the layer's matrix product, which is stock's."""
    layer = geometric.GCNConv(16, 16, bias=False)
    layer.lin = torch.nn.Identity()
    features, runs = graph[0].requires_grad_(), []
    for threads in (1, 2, 2, 7):
        set_threads(threads)
        with embedlab.enabled():
            out = layer(layer(features, graph[1]), graph[1])
            runs.append(torch.cat([out, *torch.autograd.grad(out, features, values(500, 16, seed=3))]))
        assert_same_bits(runs[-1], runs[0])


def compiled_repeats(model, step):
    """Checks five compiled steps against each other and against stock, and returns their coverage."""
    torch._dynamo.reset()
    want, compiled = step(model), torch.compile(model)
    embedlab.coverage(reset=True)
    with embedlab.enabled():
        runs = [step(compiled) for _ in range(5)]
    for got, reference, *others in zip(runs[0], want, *runs[1:], strict=True):
        assert (got - reference).norm() <= 1e-4 * reference.norm()
        for other in others:
            assert_same_bits(other, got)
    return embedlab.coverage()


@pytest.mark.parametrize(
    "name, options, fused",
    [("GCNConv", {}, 2), ("SAGEConv", {}, 2), ("SAGEConv", {"aggr": "max"}, 3), ("GATConv", {"heads": 2}, 3)],
)
def test_compiled_graph_layers_are_fused_and_repeat(geometric, graph, name, options, fused):
    torch.manual_seed(0)
    layer, features = getattr(geometric, name)(16, 8, **options), graph[0].requires_grad_()

    def step(model):
        out = model(features, graph[1])
        return out, *torch.autograd.grad(out, features, values(*out.shape, seed=3))

    assert compiled_repeats(layer, step)["aggregate"].ours == 5 * fused


def test_a_compiled_mixture_of_experts_repeats():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "moe_intermediate_size": 16, "head_dim": 16, "num_hidden_layers": 1}
    counts = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_experts": 4, "num_experts_per_tok": 3}
    model = transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(vocab_size=50, **sizes, **counts))
    tokens = skewed(50, 4, 256)

    def step(module):
        loss = module(input_ids=tokens, labels=tokens, use_cache=False).loss
        return loss, *torch.autograd.grad(loss, list(model.parameters()))

    served = compiled_repeats(model, step)
    assert served["embedding_backward"].ours == 5 and not any(calls.stock for calls in served.values())


def test_a_tiny_gemma_trains():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "head_dim": 8, "num_hidden_layers": 1}
    config = transformers.GemmaConfig(vocab_size=50, num_attention_heads=2, num_key_value_heads=1, **sizes)
    model, tokens = transformers.GemmaForCausalLM(config), skewed(50, 2, 12)
    counts = trains_as_on_stock(model, lambda model: model(input_ids=tokens, labels=tokens).loss)
    assert [(counts[op].ours, counts[op].stock) for op in ("embedding", "embedding_backward")] == [(4, 0)] * 2
