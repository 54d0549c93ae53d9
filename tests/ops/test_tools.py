"""Our modules and functions, and stock's under enable(), inside the tools that people ship with."""

import inspect
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor
from torch.fx.experimental.proxy_tensor import make_fx

import embedlab
from tests.ops.oracles import assert_same_bits, grad, values

IDS = tensor([[3, 0], [1, 3]])
# Each takes a 4 x 2 table and 2 x 2 indices.
FUNCTIONS = {
    "embedding": lambda w, i: embedlab.embedding(i, w),
    "sparse": lambda w, i: embedlab.embedding(i, w, sparse=True),
    "mean bags": lambda w, i: embedlab.embedding_bag(i, w),
    "max bags": lambda w, i: embedlab.embedding_bag(i, weight=w, mode="max"),
    "gather": lambda w, i: embedlab.gather(w, 0, i, sparse_grad=True),
    "index_select": lambda w, i: embedlab.index_select(w, 0, i[0]),
    "index_add": lambda w, i: embedlab.index_add(w, 0, i[0], w[:2]),
    "scatter_add": lambda w, i: embedlab.scatter_add(w, 0, i, w),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
each_module = pytest.mark.parametrize("kind", [embedlab.Embedding, embedlab.EmbeddingBag])


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(values(4, 2))

    def forward(self, ids):
        return self.function(self.weight, ids)


def stock_model():
    return nn.Sequential(nn.Embedding.from_pretrained(values(4, 2), freeze=False))


@each_function
@pytest.mark.parametrize(
    "capture",
    [
        torch.fx.symbolic_trace,
        torch.func.functionalize,
        lambda model: torch.export.export(model, (IDS,), strict=True).module(),
        lambda model: torch.export.export(model, (IDS,), strict=False).module(),
    ],
    ids=["fx", "functionalize", "strict export", "export"],
)
def test_captured_calls_take_other_indices(capture, function):
    model = Model(function)
    assert capture(model)(IDS.flip(1)).equal(model(IDS.flip(1)))


@each_module
def test_fx_keeps_a_modules_options_and_parameter(kind):
    module = kind(4, 2, padding_idx=3, sparse=True, coalesce=True)
    gradient = grad(torch.fx.symbolic_trace(nn.Sequential(module))(IDS), module.weight)
    assert gradient._indices().tolist() == [[0, 1]]


@pytest.mark.parametrize("lookup", [embedlab.embedding, embedlab.embedding_bag])
def test_functionalized_max_norm_rescales_the_table_to_the_same_bits(lookup):
    def clipped(weight):
        return lookup(IDS, weight, max_norm=0.1)

    functional = torch.func.functionalize(clipped)
    tables = [values(4, 2) for _ in range(3)]
    want = clipped(tables[0])
    for run, table in zip((functional, make_fx(functional)(values(4, 2))), tables[1:], strict=True):
        assert_same_bits(run(table), want)
        assert_same_bits(table, tables[0])


def test_functionalized_out():
    def add(x):
        return embedlab.index_add(x, 0, IDS[1], torch.ones(2), out=x)

    torch.func.functionalize(add)(table := torch.zeros(4))
    assert table.tolist() == [0, 1, 0, 1]


def test_a_saved_program_needs_only_the_import(tmp_path):
    model, path = embedlab.convert(stock_model()), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(model, (IDS,)), path)
    program = (
        "import sys, torch, embedlab; assert not embedlab._native.bindings.cache_info().currsize;"
        "print(torch.export.load(sys.argv[1]).module()(torch.tensor([[2, 2], [1, 0]])).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert printed.strip() == str(model(tensor([[2, 2], [1, 0]])).tolist())


@each_module
def test_the_constructors_show_stocks_arguments(kind):
    assert nn.utils.skip_init(kind, 5, 3, algorithm="index_add").weight.shape == (5, 3)
    stock = list(inspect.signature(getattr(nn, kind.__name__)).parameters)
    assert list(inspect.signature(kind).parameters) == [
        *stock,
        "algorithm",
        "coalesce",
        "accumulate",
        "inplace",
    ]


@each_function
def test_a_meta_table_takes_real_indices(function):
    out = function(torch.empty(4, 2, device="meta"), IDS)
    assert out.is_meta and out.shape == function(values(4, 2), IDS).shape


def test_a_jagged_result_pads_to_its_longest_row():
    rows = [tensor([1, 2, 0]), tensor([3]), tensor([2, 2])]
    ids, weight = torch.nested.nested_tensor(rows, layout=torch.jagged), values(4, 2).requires_grad_()
    got, want = (lookup(ids, weight).to_padded_tensor(0.0) for lookup in (embedlab.embedding, F.embedding))
    assert got.shape == (3, 3, 2)
    torch.testing.assert_close((got, grad(got, weight)), (want, grad(want, weight)))


@pytest.mark.parametrize("narrow", [torch.uint8, torch.int8, torch.int16])
def test_a_bags_ids_or_offsets_may_be_narrow(narrow):
    weight, ids, offsets = values(4, 2), IDS.flatten(), tensor([0, 3])
    want = F.embedding_bag(ids, weight, offsets)
    for given in ((ids.to(narrow), weight, offsets), (ids.int(), weight, offsets.to(narrow))):
        torch.testing.assert_close(embedlab.embedding_bag(*given), want)
        with embedlab.enabled():
            torch.testing.assert_close(F.embedding_bag(*given), want)
    with pytest.raises(RuntimeError, match="Long, Int"):
        embedlab.embedding_bag(ids.to(narrow), weight, offsets.to(narrow))


def shrunk(given, size=0):
    copy = given.clone()
    copy.untyped_storage().resize_(size)
    return copy


@pytest.mark.parametrize("size", [0, 8])
def test_freed_storage_is_an_error(device, size):
    weight, ids = values(4, 2), IDS.to(values(1).device)
    calls = [
        lambda w, i: embedlab.embedding(i, w),
        lambda w, i: embedlab.embedding(i, w, max_norm=1.0),
        lambda w, i: embedlab.embedding_bag(i, w, mode="max"),
        lambda w, i: embedlab.gather(w, 0, i),
        lambda w, i: embedlab.scatter_add(w, 0, i, weight),
    ]
    for call in (*calls, *map(embedlab.enabled(), (lambda w, i: w[i], lambda w, i: F.embedding(i, w)))):
        for operands in ((shrunk(weight, size), ids), (weight, shrunk(ids, size))):
            with pytest.raises(RuntimeError, match="not allocated"):
                call(*operands)
    with pytest.raises(RuntimeError, match="not allocated"):
        embedlab.embedding_bag(ids, weight, mode="sum", per_sample_weights=shrunk(weight[:2], size))


class Packed(torch.Tensor):
    """Like a quantized or sharded table, it knows stock's lookup and nothing else."""

    @staticmethod
    def __new__(cls, rows):
        packed = torch.Tensor._make_wrapper_subclass(cls, rows.shape)
        packed.rows = rows
        return packed

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return op(args[0].rows, *args[1:]) if op is torch.ops.aten.embedding.default else NotImplemented


def test_a_subclass_that_knows_only_stock_is_sent_to_enable():
    table = Packed(values(4, 2))
    for function in FUNCTIONS.values():
        if function is not FUNCTIONS["index_add"]:  # which slices the table first
            with pytest.raises(NotImplementedError, match=r"Packed.*embedlab\.enable"):
                function(table, IDS)
    embedlab.coverage(reset=True)
    with embedlab.enabled():
        got = F.embedding(IDS, table)
    assert got.equal(table.rows[IDS]) and embedlab.coverage()["embedding"].ours == 1


KINDS = {
    "nested": lambda: torch.nested.nested_tensor([values(4, 2), values(3, 2)]),
    "jagged": lambda: torch.nested.nested_tensor([values(4, 2), values(3, 2)], layout=torch.jagged),
    "sparse": lambda: values(4, 2).to_sparse(),
    "mkldnn": lambda: values(4, 2).to_mkldnn(),
    "quantized": lambda: torch.quantize_per_tensor(values(4, 2), 0.1, 0, torch.qint8),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested", "ignore:.*quantize")
@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_tensor_that_we_do_not_take_is_pointed_to_enable(kind):
    if kind == "quantized" and not hasattr(torch, "quantize_per_tensor"):
        pytest.skip("this torch has no quantized tensors")
    odd, table, ids = KINDS[kind](), values(4, 2), torch.tensor([1, 0])
    calls = [
        lambda: embedlab.embedding(ids, odd),
        lambda: embedlab.embedding_bag(IDS, odd),
        lambda: embedlab.embedding_bag(ids, table, odd),
        lambda: embedlab.gather(odd, 0, IDS),
        lambda: embedlab.gather(table, 0, odd),
        lambda: embedlab.index_select(odd, 0, ids),
        lambda: embedlab.index_add(table, 0, ids, odd),
        lambda: embedlab.scatter_add(table, 0, IDS, table, out=odd),
    ]
    if kind != "jagged":  # which the lookups take as their input
        calls += [lambda: embedlab.embedding(odd, table), lambda: embedlab.embedding_bag(odd, table)]
    for call in calls:
        with pytest.raises(NotImplementedError, match=r"must be a dense tensor.*embedlab\.enable\(\)"):
            call()


def test_a_plain_subclass_works_and_keeps_its_errors():
    table = values(4, 2).as_subclass(type("Tagged", (torch.Tensor,), {}))
    assert embedlab.gather(table, 0, IDS).equal(table.gather(0, IDS))
    with pytest.raises(RuntimeError, match=r"^index 4 is out of bounds"):
        embedlab.gather(table, 0, IDS + 1)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no torch.jit.script")
def test_torchscript_is_refused_until_revert():
    model = embedlab.convert(stock_model())
    with pytest.raises(NotImplementedError, match=r"embedlab\.enable"):
        torch.jit.script(model)
    embedlab.coverage(reset=True)
    with embedlab.enabled():
        got = torch.jit.script(embedlab.revert(model))(IDS)
    assert got.equal(model(IDS)) and embedlab.coverage()["embedding"].ours == 1


def test_onnx_is_refused_until_revert(tmp_path):
    runtime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("onnxscript")
    model, path = embedlab.convert(stock_model()).eval(), tmp_path / "model.onnx"
    for dynamo in (True, False):
        with pytest.raises(Exception, match=r"embedlab\.enable"):
            torch.onnx.export(model, (IDS,), path, dynamo=dynamo, verbose=False)
    with embedlab.enabled():
        torch.onnx.export(embedlab.revert(model), (IDS,), path, verbose=False)
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {session.get_inputs()[0].name: IDS.flip(0).numpy()})
    assert got.tolist() == model(IDS.flip(0)).tolist()


def test_revert_gives_back_stocks_modules_and_names_what_it_leaves():
    class Scaled(embedlab.Embedding):
        pass

    model = nn.ModuleDict({"words": nn.Embedding(4, 2, sparse=True), "bags": nn.EmbeddingBag(4, 2)})
    before = [(type(module), dict(vars(module))) for module in model.values()]
    embedlab.convert(model, coalesce=True)["scaled"] = Scaled(4, 2)
    with pytest.warns(UserWarning, match=r"kernels: scaled \(Scaled\)$"):
        assert embedlab.revert(model) is model
    assert [(type(module), vars(module)) for module in model.values()][:2] == before
    with pytest.raises(TypeError, match="model"):
        embedlab.revert([model])
