"""torch.func, torch.compile, autocast, the meta device and opcheck."""

import itertools
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import embedlab
from embedlab._flags import FLAGS
from tests.ops.oracles import F64, assert_same_bits, grad, skewed, values

LOOKUPS = {
    "embedding": lambda w, i: embedlab.embedding(i, w, padding_idx=1),
    "frequency": lambda w, i: embedlab.embedding(i, w, scale_grad_by_freq=True),
    "clipped": lambda w, i: embedlab.embedding(i, w, max_norm=1.0, inplace=False),
    "mean": lambda w, i: embedlab.embedding_bag(i, w, padding_idx=1),
    "max": lambda w, i: embedlab.embedding_bag(i, w, mode="max"),
    "weights": lambda w, i: embedlab.embedding_bag(
        i.flatten(), w, torch.arange(2) * 2, mode="sum", per_sample_weights=w[0, :1] * (i.flatten() + 1)
    ),
    "gather": lambda w, i: embedlab.gather(w, -2, i),
}
each_lookup = pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=list(LOOKUPS))


def loss_of(lookup):
    return lambda w, i: lookup(w, i).square().sum()


@each_lookup
@pytest.mark.parametrize("dims", [(0, 0), (None, 1), (2, None)], ids=str)
def test_vmap_equals_a_loop(device, lookup, dims):
    tables, indices = values(3, 5, 4, dtype=F64).requires_grad_(), skewed(5, 3, 4, 2)
    batched = [x[0] if d is None else x.movedim(0, d) for x, d in zip((tables, indices), dims, strict=True)]
    samples = [(tables[0 if dims[0] is None else b], indices[0 if dims[1] is None else b]) for b in range(3)]
    got, want = torch.vmap(lookup, dims)(*batched), torch.stack([lookup(*sample) for sample in samples])
    assert_same_bits(got, want)
    torch.testing.assert_close(grad(got.square(), tables), grad(want.square(), tables))
    per_sample = torch.vmap(torch.func.grad(loss_of(lookup)), dims)(*batched)
    torch.testing.assert_close(per_sample, torch.stack([grad(loss_of(lookup)(w, i), w) for w, i in samples]))


@each_lookup
def test_vmap_over_no_samples(lookup):
    tables, indices = values(0, 5, 4), skewed(5, 0, 4, 2)
    assert torch.vmap(lookup)(tables, indices).shape == (0, *lookup(values(5, 4), skewed(5, 4, 2)).shape)


def test_vmap_rescales_each_table_in_place():
    tables = torch.full((2, 2, 1), 4.0)
    torch.vmap(lambda w, i: embedlab.embedding(i, w, max_norm=1.0))(tables, tensor([[0], [1]]))
    torch.testing.assert_close(tables[..., 0], tensor([[1.0, 4], [4, 1]]))


@pytest.mark.parametrize("name", ["clipped", "mean", "max", "weights", "gather"])
def test_forward_and_reverse_mode_agree(device, name):
    weight, index, lookup = values(5, 3, dtype=F64), skewed(5, 4, 2), LOOKUPS[name]
    modes = torch.func.jacfwd, torch.func.jacrev
    torch.testing.assert_close(*(mode(lookup)(weight, index) for mode in modes))
    hessians = [
        outer(inner(loss_of(lookup)))(weight, index) for outer, inner in itertools.product(modes, modes)
    ]
    assert hessians[0].any()
    torch.testing.assert_close(hessians[1:], hessians[:1] * 3)


@pytest.mark.parametrize("coalesce", [False, True])
def test_func_transforms_with_sparse_gradients(coalesce):
    weight, indices = values(5, 3), skewed(5, 2, 4, 2)
    for lookup in (
        lambda w, i, s: embedlab.embedding(i, w, sparse=s, coalesce=s and coalesce),
        lambda w, i, s: embedlab.embedding_bag(i, w, sparse=s, coalesce=s and coalesce),
        lambda w, i, s: embedlab.gather(w, 0, i, sparse_grad=s, coalesce=s and coalesce),
    ):
        gradient = torch.func.grad(lambda *args, f=lookup: f(*args).square().sum())
        for transformed, index in ((gradient, indices[0]), (torch.vmap(gradient, (None, 0, None)), indices)):
            torch.testing.assert_close(
                transformed(weight, index, True).to_dense(), transformed(weight, index, False)
            )


def test_vmap_over_tables_with_sparse_gradients():
    tables = torch.ones(2, 3, 1, requires_grad=True)
    out = torch.vmap(lambda w, i: embedlab.embedding(i, w, sparse=True))(tables, tensor([[2, 2], [0, 1]]))
    assert grad(out, tables)[..., 0].tolist() == [[0, 0, 2], [1, 1, 0]]


def test_func_grad_with_max_norm_in_place():
    weight = torch.full((2, 1), 4.0)
    gradient = torch.func.grad(lambda w: embedlab.embedding(tensor([1]), w, max_norm=1.0).square().sum())(
        weight
    )
    torch.testing.assert_close((weight.flatten(), gradient.flatten()), (tensor([4.0, 1]), tensor([0.0, 2])))


def everything(weight, index):
    return sum(loss_of(lookup)(weight, index) for lookup in LOOKUPS.values())


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiles_as_one_graph(backend, dynamic):
    compiled = torch.compile(everything, fullgraph=True, backend=backend, dynamic=dynamic)
    for rows in (5, 9) if dynamic else (5,):
        weight, index = values(rows, 3).requires_grad_(), skewed(rows, rows - 1, 2)
        got, want = compiled(weight, index), everything(weight, index)
        torch.testing.assert_close((got, grad(got, weight)), (want, grad(want, weight)))


def test_compiles_func_grad():
    weight, index, gradient = values(5, 3), skewed(5, 4, 2), torch.func.grad(everything)
    compiled = torch.compile(gradient, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(weight, index), gradient(weight, index))


@pytest.mark.parametrize("kind", [embedlab.Embedding, embedlab.EmbeddingBag])
def test_compiles_max_norm_in_place(kind):
    module = kind.from_pretrained(torch.full((3, 1), 4.0), freeze=False, max_norm=1.0)
    torch.compile(module, fullgraph=True)(tensor([[2]])).sum().backward()
    torch.testing.assert_close(module.weight.flatten(), tensor([4.0, 4, 1]))
    assert module.weight.grad.flatten().tolist() == [0, 0, 1]


@pytest.mark.parametrize("coalesce", [False, True])
def test_compiles_around_sparse_gradients(coalesce):
    def lookups(w, i):
        return (
            embedlab.embedding(i, w, sparse=True, coalesce=coalesce) * 2,
            embedlab.embedding_bag(i, w, mode="sum", sparse=True, coalesce=coalesce) * 2,
            embedlab.gather(w, 0, i, sparse_grad=True, coalesce=coalesce) * 2,
        )

    weight = torch.ones(3, 1, requires_grad=True)
    for out in torch.compile(lookups, backend="aot_eager")(weight, tensor([[2], [2], [0]])):
        gradient = grad(out, weight, retain_graph=True)
        assert gradient.is_sparse
        assert gradient.to_dense().flatten().tolist() == [2, 0, 4]


def test_compiled_autograd():
    weight, index = values(5, 3).requires_grad_(), skewed(5, 4, 2)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        everything(weight, index).backward()
    torch.testing.assert_close(weight.grad, grad(everything(weight, index), weight))


def test_the_very_first_call_can_be_compiled():
    embedlab.load()
    program = (
        "import torch, embedlab; f = torch.compile(embedlab.embedding, fullgraph=True, backend='aot_eager');"
        "print(f(torch.tensor([1]), torch.eye(2)).tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[[0.0, 1.0]]"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_autocast_leaves_dtypes_as_stock_does(dtype):
    weight, index = values(5, 3, dtype=dtype), skewed(5, 4, 2)
    with torch.autocast("cpu", torch.bfloat16):
        assert embedlab.embedding(index, weight).dtype == F.embedding(index, weight).dtype
        assert embedlab.embedding_bag(index, weight).dtype == F.embedding_bag(index, weight).dtype
        assert embedlab.gather(weight, 0, index).dtype == torch.gather(weight, 0, index).dtype


@each_lookup
def test_meta_tensors(lookup):
    weight, index = values(5, 3), skewed(5, 4, 2)
    with torch.device("meta"):
        out = lookup(meta := weight.to("meta").requires_grad_(), index.to("meta"))
    assert (out.shape, grad(out, meta).shape) == (lookup(weight, index).shape, weight.shape)


def opcheck_samples():
    def real(*shape):
        return values(*shape).requires_grad_()

    index, offsets, bags = skewed(5, 6), tensor([0, 2]), FLAGS["Bags"]
    yield "pool", (real(5, 3), None, index, None, None, 1, FLAGS["ReadPadding"] | FLAGS["GradFrequency"])
    yield "pool", (real(5, 3), real(6), index, offsets, values(6), -1, bags)
    yield "pool_max", (real(5, 3), index, offsets, None, -1, bags)
    yield "pool_max", (real(5, 3), index, offsets, None, -1, bags | FLAGS["Argmax"])
    yield "spread", (real(2, 3), real(6), index, offsets, 5, -1, bags | FLAGS["Frequency"])
    yield "dot", (real(5, 3), real(2, 3), index, offsets, None, -1, bags)
    yield "clip_factors", (values(5, 3), index, 1.0, 2.0, 0)
    yield "renorm_", (values(5, 3), index, offsets, 1.0, 2.0, bags)
    yield "gather", (real(5, 3), 0, index.view(2, 3), 0)
    yield "scatter", (real(2, 3), 0, index.view(2, 3), [5, 3], 0)
    yield "add_at", (real(5, 3), real(2, 3), 0, index.view(2, 3), 0.5, 0)
    yield "add_at_", (values(5, 3), values(2, 3), 0, index.view(2, 3), 0.5, 0)


@pytest.mark.parametrize(("name", "args"), list(opcheck_samples()))
def test_opcheck(name, args):
    embedlab.load()
    assert set(torch.library.opcheck(getattr(torch.ops.embedlab, name).default, args).values()) == {"SUCCESS"}
