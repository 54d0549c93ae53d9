"""embedlab.enable() inside torch.compile: eager's bits, the switch, and what must keep working."""

import os
import subprocess
import sys

import pytest
import torch
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import embedlab
from tests.ops.oracles import BF16, F32, assert_same_bits, repeated, skewed, values
from tests.ops.ranks import run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:.*(index_reduce|reduce argument)")

NODES, EDGES, WIDTH = 41, 700, 12


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    embedlab.coverage(reset=True)


def operands(dtype=F32, nodes=NODES, edges=EDGES):
    """A table, a row and a weight for each edge, and the edges' two ends."""
    floats = values(nodes, WIDTH, dtype=dtype), values(edges, WIDTH, dtype=dtype, seed=1)
    floats += (values(edges, dtype=dtype, seed=2),)
    return *(t.requires_grad_() for t in floats), skewed(nodes, edges, seed=3), skewed(nodes, edges, seed=4)


def results(function, given):
    """The outputs, and each one's gradients. They are apart, so that no sum of autograd's takes part."""
    outputs = function(*given)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    upstream = [values(*out.shape, dtype=out.dtype, seed=9) for out in outputs]
    leaves = [t for t in given if t.requires_grad]
    gradients = torch.autograd.grad(outputs, leaves, upstream, allow_unused=True)
    return [t for t in (*outputs, *gradients) if t is not None]


def compare(function, given, like=None, **options):
    """Compiled and eager results must have the same bits. Returns the compiled run's coverage."""
    with embedlab.enabled():
        want = results(like or function, given)
        embedlab.coverage(reset=True)
        got = results(torch.compile(function, fullgraph=True, **options), given)
    for pair in zip(got, want, strict=True):
        assert_same_bits(*pair)
    return embedlab.coverage()


def side_by_side(functions, given):
    """One function of many, each with its own inputs, since every compilation takes seconds."""
    count = len(given)
    copies = [t.detach().clone().requires_grad_(t.requires_grad) for _ in functions for t in given]
    return lambda *all: tuple(f(*all[k * count : (k + 1) * count]) for k, f in enumerate(functions)), copies


SPELLINGS = [
    lambda x, t, w, s, r: functional.embedding(s.view(7, -1), x, padding_idx=3, scale_grad_by_freq=True),
    lambda x, t, w, s, r: functional.embedding_bag(s.view(7, -1), x, mode="mean"),
    lambda x, t, w, s, r: x[s - 20],
    lambda x, t, w, s, r: x[s, r % WIDTH],
    lambda x, t, w, s, r: x.T.index_select(1, s),
    lambda x, t, w, s, r: x.gather(1, s[: 17 * NODES].view(NODES, 17) % WIDTH),
    lambda x, t, w, s, r: x.take(s - r),
    lambda x, t, w, s, r: x.index_add(0, r, t, alpha=0.3),
    lambda x, t, w, s, r: x[:1].expand_as(x).detach().index_add(0, r, t),
    lambda x, t, w, s, r: x.T.scatter_add(1, r.expand(WIDTH, -1), t.T),
    lambda x, t, w, s, r: x.index_put((s, r % WIDTH), w, accumulate=True),
    lambda x, t, w, s, r: x.put(s, w, accumulate=True),
    lambda x, t, w, s, r: x.scatter_reduce(0, repeated(r, t, 0), t, "mean"),
    lambda x, t, w, s, r: x.scatter_reduce(0, repeated(r, t, 0), t, "amin", include_self=False),
    lambda x, t, w, s, r: x.index_reduce(0, r, t, "mean", include_self=False),
    lambda x, t, w, s, r: x.index_put((r,), t),
    lambda x, t, w, s, r: x.index_copy(0, r, t),
    lambda x, t, w, s, r: x.scatter(0, repeated(r, t, 0), t),
]


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_each_spelling_has_eagers_bits(device, dtype):
    served = compare(*side_by_side(SPELLINGS, operands(dtype)))
    assert not any(calls.stock for calls in served.values())
    sums = "embedding_backward", "index_put", "index_add", "scatter_add", "scatter_reduce", "index_reduce"
    assert all(served[op].ours for op in (*sums, "scatter", "embedding_bag"))
    assert served["embedding"].inductor == 1


def scatter(x, terms, receivers, reduce):
    index = receivers.view(-1, *[1] * (terms.dim() - 1)).expand_as(terms)
    zeros = terms.new_zeros(x.size(0), *terms.shape[1:])
    if reduce == "sum":
        return zeros.scatter_add_(0, index, terms)
    return zeros.scatter_reduce_(0, index, terms, reduce, include_self=False)


# Rounding makes ties, and maxima of 0, where stock counts the old zero as one of them.
LAYERS = [
    lambda x, t, w, s, r: torch.zeros_like(x).index_add_(0, r, x[s]),
    lambda x, t, w, s, r: torch.zeros_like(x).index_put_((r - NODES,), x[s - NODES], accumulate=True),
    lambda x, t, w, s, r: x.detach().index_add(0, r, functional.embedding(s, x)),
    lambda x, t, w, s, r: scatter(x, x.index_select(0, s), r, "sum"),
    lambda x, t, w, s, r: scatter(x, x[s].unflatten(1, (3, -1)), r, "sum"),
    lambda x, t, w, s, r: scatter(x, x[s], r, "mean"),
    lambda x, t, w, s, r: scatter(x, (x + (x.round() - x).detach())[s], r, "amax"),
    lambda x, t, w, s, r: torch.full_like(x, 0.5).index_reduce_(0, r, x[s], "amin"),
]


def largest_allocation(call):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        call()
    return max(event.nbytes() for event in run.profiler.kineto_results.events())


@pytest.mark.parametrize("dynamic", [False, True])
def test_fused_layers_have_eagers_bits(device, dynamic):
    served = compare(*side_by_side(LAYERS, operands()), dynamic=dynamic)
    assert list(served) == ["aggregate"]


def by_head(x, t):
    return x.unflatten(1, (3, -1)), t[:, :3]


WEIGHTED = {
    "sum": (
        lambda x, t, w, s, r: torch.zeros_like(x).index_add_(0, r, w[:, None] * x[s]),
        lambda x, t, w, s, r: embedlab.aggregate(x, s, r, w),
    ),
    "heads": (
        lambda x, t, w, s, r: scatter(x, by_head(x, t)[0][s] * by_head(x, t)[1].unsqueeze(-1), r, "sum"),
        lambda x, t, w, s, r: embedlab.aggregate(by_head(x, t)[0], s, r, by_head(x, t)[1]),
    ),
    "mean": (
        lambda x, t, w, s, r: scatter(x, x[s] * w.view(-1, 1), r, "mean"),
        lambda x, t, w, s, r: embedlab.aggregate(x, s, r, w, reduce="mean"),
    ),
    "amax": (
        lambda x, t, w, s, r: scatter(x, x[s] * w.view(-1, 1), r, "amax"),
        lambda x, t, w, s, r: embedlab.aggregate(x, s, r, w, reduce="amax"),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_weighted_layers_have_aggregates_bits(device, dynamic):
    written, fused = (
        side_by_side(functions, operands()) for functions in zip(*WEIGHTED.values(), strict=True)
    )
    assert list(compare(*written, like=fused[0], dynamic=dynamic)) == ["aggregate"]


def test_fused_layers_allocate_no_row_for_each_edge():
    function, given = side_by_side(
        [*LAYERS, *(pair[0] for pair in WEIGHTED.values())], operands(edges=20_000)
    )
    compiled = torch.compile(function, fullgraph=True)
    edge_sized = 20_000 * WIDTH * 4
    with embedlab.enabled():
        outputs = compiled(*given)
        assert largest_allocation(lambda: compiled(*given)) < edge_sized / 2
        leaves, ones = [t for t in given if t.shape == (NODES, WIDTH)], list(map(torch.ones_like, outputs))
        torch.autograd.grad(outputs, leaves, ones)
        # The one tensor of that size is the gradient of `t`, from which the heads' weights are sliced.
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
            torch.autograd.grad(compiled(*given), leaves, ones)
    assert sum(event.nbytes() >= edge_sized / 2 for event in run.profiler.kineto_results.events()) == 1


def test_the_combine_of_a_mixture_of_experts(device):
    def combine(x, t, w, s, r):
        return x.detach().clone().index_add_(0, r, t * w[:, None])

    x, t, w, _, r = given = operands()
    with embedlab.enabled():
        got = torch.compile(combine, fullgraph=True)(*given)
    assert embedlab.coverage()["aggregate"].ours == 1
    assert_same_bits(got, x + embedlab.aggregate(t, torch.arange(EDGES), r, w, rows=NODES))


def test_a_product_that_only_the_backward_sums_keeps_eagers_bits():
    x, _, w, s, _ = operands()
    assert "aggregate" not in compare(lambda x, w, s: x[s] * w[:, None], (x, w.detach(), s))


def layer(x, t, w, s, r):
    return torch.zeros_like(x).index_add_(0, r, x[s])


def test_other_sizes_need_no_new_graph():
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    with embedlab.enabled():
        results(compiled, operands())
        with torch.compiler.set_stance("fail_on_recompile"):
            given = operands(nodes=300, edges=90)
            for pair in zip(results(compiled, given), results(layer, given), strict=True):
                assert_same_bits(*pair)


def test_sizes_that_depend_on_the_data():
    def kept(x, t, w, s, r):
        edges = (w > 0).nonzero()[:, 0]
        return layer(x, t, w, s[edges], r[edges])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert compare(kept, operands())["aggregate"].ours == 2


def test_checkpointing():
    def twice(x, *rest):
        return checkpoint(lambda y: layer(layer(y, *rest).relu(), *rest), x, use_reentrant=False)

    assert compare(twice, operands())["aggregate"].ours == 5  # the first layer runs again


def test_autocast():
    def convolution(x, matrix, w, s, r):
        with torch.autocast("cpu", BF16):
            return scatter(x, (x @ matrix)[s] * w[:, None], r, "sum")

    x, t, *rest = operands()
    given = x, t[:WIDTH].detach().requires_grad_(), *rest
    with embedlab.enabled():
        got = results(torch.compile(convolution, fullgraph=True), given)
    assert embedlab.coverage() == {"aggregate": embedlab.takeover.Calls(ours=3)}
    for one, other in zip(got, results(convolution, given), strict=True):
        assert one.dtype == other.dtype and (one - other).norm() < 0.02 * other.norm()


def test_a_buffer_is_written_in_place():
    def write(cache, sums, index, rows):
        cache[:, index] = rows
        sums.index_add_(0, index, rows[0])

    cache, sums, given = (
        torch.zeros(2, 5000, 8),
        torch.zeros(5000, 8),
        (torch.tensor([7, 3, 7]), values(2, 3, 8)),
    )
    compiled, want = torch.compile(write, fullgraph=True), (cache.clone(), sums.clone())
    with embedlab.enabled():
        compiled(cache, sums, *given)
        assert largest_allocation(lambda: compiled(cache, sums, *given)) < sums.nbytes / 10
        write(*want, *given)
        write(*want, *given)
    assert_same_bits(cache, want[0])
    assert_same_bits(sums, want[1])


def reused_slice(x, t, w, s, r):
    base = torch.cat([x, x])[NODES:]
    return torch.stack([base.index_add(0, r, t), base.index_add(0, r, x.detach()[s]), base]).detach() * w[0]


def own_source(x, t, w, s, r):
    base = x + 1
    return base.scatter_add(0, repeated(r[:NODES], x, 0), base)


def test_awkward_bases():
    functions = [
        reused_slice,
        own_source,
        lambda x, t, w, s, r: torch.view_as_real(torch.view_as_complex(x.view(NODES, -1, 2))[s]),
        lambda x, t, w, s, r: (
            (x * 2).T.scatter_add(1, r.expand(WIDTH, -1), t.T).detach().as_strided([9], [1]) * w[0]
        ),
    ]
    function, given = side_by_side(functions, operands())
    with embedlab.enabled():
        torch.testing.assert_close(results(torch.compile(function), given), results(function, given))


def test_a_table_that_the_function_then_changes():
    def remember(memory, w, s, r):
        out = torch.zeros_like(memory).index_add(0, r, functional.embedding(s, memory) * w[:, None])
        memory.mul_(0.5)
        return out

    x, _, *rest = operands()
    with embedlab.enabled():
        got, want = (results(f, (x.detach().clone(), *rest)) for f in (torch.compile(remember), remember))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not torch.version.cuda, reason="needs torch's CUDA build, though no GPU")
def test_a_gpus_sum_gets_its_index_on_the_gpu():
    embedlab.load("cpu")
    from embedlab.compiler.inductor import LookupPass

    def add(base, index, terms):
        rows = torch.ops.prims.iota(4, start=0, step=1, dtype=torch.long, device="cpu", requires_grad=False)
        return torch.ops.aten.index_put(base, [rows, index], terms, True)

    with FakeTensorMode():
        given = (
            torch.empty(4, 5, device="cuda"),
            torch.empty(4, dtype=torch.long),
            torch.empty(4, device="cuda"),
        )
        graph = make_fx(add, tracing_mode="fake")(*given).graph
    LookupPass(None)(graph)
    [call] = graph.find_nodes(op="call_function", target=torch.ops.embedlab.eager_index_put.default)
    assert [index.meta["val"].device.type for index in call.args[1]] == ["cuda", "cuda"]


def test_a_product_is_counted_with_its_reason():
    x, t, _, _, r = (tensor.detach() for tensor in operands())
    with embedlab.enabled():
        torch.compile(lambda: x.scatter_reduce(0, repeated(r, t, 0), t, "prod"))()
    assert embedlab.coverage()["scatter_reduce"].reasons == {"it multiplies its terms": 1}


def test_a_function_follows_the_switch_and_keeps_both_graphs():
    compiled, given = torch.compile(layer, fullgraph=True), operands()

    def fused_calls():
        results(compiled, given)
        return sum(calls.ours for calls in embedlab.coverage(reset=True).values())

    for stance in ("default", "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            assert fused_calls() == 0
            with embedlab.enabled():
                assert fused_calls() == 2


def test_a_backward_belongs_to_its_forwards_mode():
    given = operands()
    with embedlab.enabled(), config.patch(force_disable_caches=True):
        out = torch.compile(layer, fullgraph=True)(*given)
    out.sum().backward()
    assert embedlab.coverage()["aggregate"].ours == 2


def test_ddp(tmp_path):
    for rank in run_ranks("compiled", tmp_path):
        assert_same_bits(rank["compiled"], rank["eager"])
        assert rank["fused"] == 2


class Doubling(CustomGraphPass):
    """Makes `x + 1` into `x + 2`."""

    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
            node.args = (node.args[0], 2 if node.args[1] == 1 else node.args[1])

    def uuid(self):
        return "doubling"


@pytest.mark.parametrize("stage", ["joint_custom_post_pass", "post_grad_custom_pre_pass"])
@pytest.mark.parametrize("as_option", [False, True])
def test_a_users_pass_runs_too(stage, as_option):
    given = [tensor.detach() for tensor in operands()]
    passes = {stage: Doubling() if as_option else lambda graph: Doubling()(graph)}
    with embedlab.enabled(), config.patch({} if as_option else passes):
        got = torch.compile(lambda *a: layer(*a) + 1, options=passes if as_option else None)(*given)
        assert embedlab.coverage()["aggregate"].ours == 1
        assert_same_bits(got, layer(*given) + 2)


SCRIPT = """
import sys, torch
x, index = torch.ones(3, 4), torch.tensor([0, 1, 1])
layer = lambda: torch.zeros(3, 4).index_add_(0, index, x[index])
if sys.argv[1] == "compiled first":
    compiled = torch.compile(layer)
    compiled()
import embedlab
embedlab.enable()
if sys.argv[1] == "enabled first":
    layer()
    assert not {"torch._dynamo", "torch._inductor.compile_fx"} & set(sys.modules)
    compiled = torch.compile(layer)
for _ in range(2):
    embedlab.coverage(reset=True)
    compiled()
    print(list(embedlab.coverage()), end="")
    embedlab.disable()
print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
"""


def test_new_processes_with_one_cache_on_disk(tmp_path):
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    for order, hits in (("enabled first", 0), ("compiled first", 2)):
        command = [sys.executable, "-c", SCRIPT, order]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith("['aggregate'][]") and int(done.stdout[-2]) >= hits
