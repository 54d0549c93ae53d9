"""embedlab.enable(): stock's spellings on our kernels."""

import itertools
import threading
import warnings
from contextlib import nullcontext, suppress

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import embedlab
from embedlab.takeover import Calls
from suites.engine.provenance import stock_overrides
from tests.ops.oracles import BF16, F32, F64, assert_same_bits, grad, ordered_scatter, skewed, values
from tests.optional import require


@pytest.fixture(autouse=True)
def fresh_counts():
    embedlab.coverage(reset=True)


def served():
    """The ops that were called, all of which we must have served."""
    counts = embedlab.coverage(reset=True)
    assert {op: calls.reasons for op, calls in counts.items() if calls.stock} == {}
    return {op: calls.ours for op, calls in counts.items()}


def is_on():
    torch.ones(2).index_select(0, tensor([0]))
    return bool(served())


# Each gives rows of `w`, with the ops that its forward and backward reach.
SPELLINGS = {
    "embedding": (lambda w, i: F.embedding(i, w), "embedding", "embedding_backward"),
    "bags of one": (lambda w, i: F.embedding_bag(i[:, None], w), "embedding_bag", "embedding_bag_backward"),
    "x[idx]": (lambda w, i: w[i], "index", "index_put"),
    "x[negative]": (lambda w, i: w[torch.where(i % 2 == 0, i, i - len(w))], "index", "index_put"),
    "x[2-D]": (lambda w, i: w[i.view(-1, 2)].flatten(0, 1), "index", "index_put"),
    "x[:, idx]": (lambda w, i: w.T[:, i].T, "index", "index_put"),
    "x[None, idx, :]": (lambda w, i: w[None, i, :][0], "index", "index_put"),
    "index_select": (lambda w, i: w.index_select(0, i), "index_select", "index_add"),
    "index_select(-1)": (lambda w, i: w.T.contiguous().index_select(-1, i).T, "index_select", "index_add"),
    "gather": (lambda w, i: w.gather(0, i[:, None].expand(-1, w.size(1))), "gather", "scatter_add"),
    "take_along_dim": (
        lambda w, i: w.take_along_dim(i.long()[:, None].repeat(1, 12), 0),
        "gather",
        "scatter_add",
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("dtype", "index_dtype"), [(F32, torch.int64), (BF16, torch.int32), (F64, torch.int32)]
)
def test_each_spelling_has_the_orders_bits(device, spelling, dtype, index_dtype):
    lookup, *ops = SPELLINGS[spelling]
    weight, index = values(30, 12, dtype=dtype).requires_grad_(), skewed(30, 600, dtype=index_dtype)
    upstream = values(600, 12, dtype=dtype, seed=1)
    with embedlab.enabled():
        out = lookup(weight, index)
        gradient = grad(out, weight, upstream)
    assert served() == dict.fromkeys(ops, 1)
    assert_same_bits(out, weight[index])
    assert_same_bits(gradient, ordered_scatter(upstream, index, 30))


BAGS = [
    *({"mode": m, "padding_idx": p} for m in ("sum", "mean", "max") for p in (None, 2)),
    *({"mode": m, "include_last_offset": True} for m in ("sum", "mean", "max")),
    {"mode": "sum", "per_sample_weights": True},
    {"mode": "sum", "per_sample_weights": True, "padding_idx": 2, "sparse": True},
    {"mode": "mean", "sparse": True},
    {"mode": "mean", "max_norm": 1.0},
]


def bag_step(bag, options, dtype, forward=nullcontext, backward=nullcontext):
    """With an empty bag, one of padding alone and a long one."""
    weight, index = values(9, 10, dtype=dtype).requires_grad_(), skewed(9, 200)
    index[3:5] = 2
    offsets = tensor(
        [0, 3, 3, 5, 190, 200][: 6 if options.get("include_last_offset") else 5], dtype=torch.int32
    )
    wrt = [weight]
    if options.get("per_sample_weights"):
        wrt.append(values(200, dtype=dtype).requires_grad_())
        options = {**options, "per_sample_weights": wrt[1]}
    with forward():
        out = bag(index, weight, offsets, **options)
    with backward():
        gradients = torch.autograd.grad(out, wrt, values(5, 10, dtype=dtype))
    assert gradients[0].is_sparse == options.get("sparse", False)
    return out, *(g.cpu().to_dense() for g in gradients)  # which on CUDA adds atomically


@pytest.mark.parametrize("options", [*BAGS, {"mode": "sum", "scale_grad_by_freq": True}], ids=str)
def test_bags_have_the_bits_of_our_own(device, options):
    got = bag_step(F.embedding_bag, options, F32, embedlab.enabled, embedlab.enabled)
    assert {"embedding_bag", "embedding_bag_backward"} <= set(served())
    for ours, want in zip(got, bag_step(embedlab.embedding_bag, options, F32), strict=True):
        assert_same_bits(ours, want)


@pytest.mark.parametrize("options", BAGS, ids=str)
@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_switch_between_a_bags_forward_and_backward(device, options, dtype):
    want = bag_step(F.embedding_bag, options, dtype)
    for sides in itertools.permutations((embedlab.enabled, nullcontext)):
        got = bag_step(F.embedding_bag, options, dtype, *sides)
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("mode", "padding", "last"), list(itertools.product((0, 1, 2), (-1, 2), (False, True)))
)
def test_a_bag_returns_the_three_further_tensors_of_stock(device, mode, padding, last):
    args = (
        values(4, 3),
        tensor([1, 2, 2, 0, 3]),
        tensor([0, 0, 1, 3, 5]),
        False,
        mode,
        False,
        None,
        last,
        padding,
    )
    want = torch._embedding_bag(*args)
    with embedlab.enabled():
        got = torch._embedding_bag(*args)
    if device != "cuda":  # where stock leaves parts of them uninitialised
        torch.testing.assert_close(got, want)
    assert [(t.shape, t.dtype) for t in got] == [(t.shape, t.dtype) for t in want]


def test_a_short_last_offset_is_safe_for_stocks_backward():
    weight = torch.ones(4, 1, requires_grad=True)
    with embedlab.enabled():
        out = F.embedding_bag(
            torch.arange(4), weight, tensor([0, 1, 3]), mode="sum", include_last_offset=True
        )
    assert grad(out, weight, tensor([[1.0], [2]])).flatten().tolist() == [1, 2, 2, 2]


@pytest.mark.parametrize(
    "options", [{"padding_idx": -2}, {"scale_grad_by_freq": True}, {"max_norm": 0.7}], ids=str
)
def test_embeddings_options_have_the_bits_of_our_own(device, options):
    results = []
    for lookup, context in ((F.embedding, embedlab.enabled), (embedlab.embedding, nullcontext)):
        weight = values(9, 10).requires_grad_()
        with context():
            out = lookup(skewed(9, 50, 4), weight, **options)
            results.append(torch.cat([weight, out.flatten(0, 1), grad(out, weight, values(50, 4, 10))]))
    assert served()
    assert_same_bits(*results)


def test_index_put_broadcasts_and_wraps(device):
    for given in (tensor(2.0), tensor([1.0, 2]), tensor([[1.0], [2], [4]]), values(2, 3, 2)):
        index = tensor([[0, -1, 3], [-4, 0, 1]])
        want = torch.ones(4, 2).index_put_((index,), given, accumulate=True)
        with embedlab.enabled():
            torch.testing.assert_close(torch.ones(4, 2).index_put((index,), given, accumulate=True), want)
        assert served() == {"index_put": 1}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("dim", range(3))
def test_a_subscript_keeps_stocks_layout(order, dim):
    source = values(9, 10, 11).permute(order)
    for index in (tensor([3, 1]), tensor([[3, 1, 0], [2, 2, 8]]).T, tensor([[4]]), skewed(9, 30)[::2]):
        want = source[(slice(None),) * dim + (index,)]
        with embedlab.enabled():
            torch.testing.assert_close(source[(slice(None),) * dim + (index,)], want, check_stride=True)


def windows():
    return torch.arange(6.0).unfold(0, 3, 1)


X, I = values(4, 3), tensor([1, 1, 0])  # noqa: E741
LEFT_TO_STOCK = [
    ("index", "mask", lambda: X[X > 0]),
    ("index", "empty", lambda: X[I[:0]]),
    ("index", "strides", lambda: values(50, 4, 4)[:, :3, :3][I]),
    ("scatter_reduce", "not floating", lambda: I.scatter_reduce(0, I, I, "amax")),
    ("take", "strides", lambda: X.T.take(I)),
    ("index_put", "mask", lambda: X.index_put((X > 0,), X[0, 0], accumulate=True)),
    ("index_add", "not floating", lambda: I.index_add(0, I, I)),
    ("scatter_add", "not floating", lambda: I.scatter_add(0, I, I)),
    ("index_select", "no dimensions", lambda: X[0, 0].index_select(0, I[2:])),
    ("index_add", "share memory", lambda: windows().index_add_(0, I[2:], X[:1])),
    ("scatter_add", "share memory", lambda: windows().scatter_add_(0, I[None], X[:1])),
    ("index_put", "share memory", lambda: windows().index_put_((I[2:],), X[:1], accumulate=True)),
    ("index_select", "share memory", lambda: torch.index_select(X, 0, tensor([2, 0, 1, 3]), out=windows())),
    ("embedding_renorm", "share memory", lambda: torch.embedding_renorm_(windows(), I, 0.1, 2.0)),
    ("embedding_renorm", "negative", lambda: torch.embedding_renorm_(X.clone(), -I, 0.1, 2.0)),
]


@pytest.mark.parametrize(("op", "reason", "call"), LEFT_TO_STOCK)
def test_what_goes_to_stock_is_counted_once_with_its_reason(op, reason, call):
    want = call()
    with embedlab.enabled():
        assert call().equal(want)
    ((name, calls),) = embedlab.coverage().items()
    ((why, count),) = calls.reasons.items()
    assert (name, calls.ours, calls.stock, count) == (op, 0, 1, 1) and reason in why


ADDS = {
    "index_add": lambda target, index, source: target.index_add_(0, index, source),
    "scatter_add": lambda target, index, source: target.scatter_add_(
        0, index[:, None].expand_as(source), source
    ),
    "index_put": lambda target, index, source: target.index_put_((index,), source, accumulate=True),
}
# A target and a source out of one matrix, and whether they share an element.
VIEWS = {
    "shifted rows": (lambda x: (x[:3, :4], x[1:4, :4]), True),
    "shifted columns": (lambda x: (x[:3, :4], x[:3, 3:7]), True),
    "transposed": (lambda x: (x[:3, :3], x[:3, :3].T), True),
    "repeated": (lambda x: (x[:3], x[1].expand(3, -1)), True),
    "another storage": (lambda x: (x[:3], torch.from_numpy(x.numpy()[1:4])), True),
    "other rows": (lambda x: (x[:3, :4], x[3:, :4]), False),
    "other columns": (lambda x: (x[:3, :4], x[1:4, 4:]), False),
    "odd and even": (lambda x: (x[::2, 1::2], x[::2, ::2]), False),
}


@pytest.mark.parametrize("op", ADDS)
@pytest.mark.parametrize("views", VIEWS)
def test_a_source_that_overlaps_its_target_gives_stocks_values(op, views):
    split, overlaps = VIEWS[views]
    found = []
    for context in (nullcontext, embedlab.enabled):
        matrix = torch.arange(48.0).view(6, 8)
        target, source = split(matrix)
        with context(), suppress(RuntimeError):  # stock refuses some of them
            ADDS[op](target, tensor([1, 2, 1]), source)
        found.append(matrix)
    assert found[0].equal(found[1])
    assert sum(calls.ours for calls in embedlab.coverage().values()) == (not overlaps)


@pytest.mark.parametrize(
    ("dtype", "alpha"),
    [(F32, 1e300), (BF16, -1e39), (torch.float16, 10**5), (torch.complex64, 1e39), (torch.complex64, 1e39j)],
)
def test_an_alpha_past_the_dtype_is_refused_as_on_stock(dtype, alpha):
    target = torch.ones(2, 3, dtype=dtype)
    with embedlab.enabled(), pytest.raises(RuntimeError, match="without overflow"):
        target.index_add_(0, I[:2], torch.ones_like(target), alpha=alpha)
    with pytest.raises(RuntimeError, match="without overflow"):
        embedlab.index_add(target, 0, I[:2], torch.ones_like(target), alpha=alpha, out=target)
    assert target.eq(1).all()
    with embedlab.enabled():
        assert target.index_add(0, I[:1], target[:1], alpha=torch.inf)[1].isinf().all()


@pytest.mark.skipif(not hasattr(torch.jit, "CompilationUnit"), reason="this torch has no TorchScript")
def test_a_scripted_subscript_takes_a_tensor_subclass():
    index = require("torch_geometric").Index(tensor([2, 0, 2]))
    pick = torch.jit.CompilationUnit("def pick(x: Tensor, i: Tensor):\n    return x[i]\n").pick
    with embedlab.enabled():
        assert pick(tensor([10.0, 20, 30]), index).tolist() == [30, 10, 30]


def test_our_own_add_refuses_overlapping_windows():
    out = windows()
    with pytest.raises(RuntimeError, match="single memory location"):
        embedlab.index_add(out, 0, I, X[:3], out=out)
    assert out.equal(windows())


@pytest.mark.parametrize(
    "view",
    [lambda t: t[1:, ::2, 0], lambda t: t.diagonal(0, 0, 2), lambda t: t.flatten().unfold(0, 3, 3)[::2]],
)
def test_views_that_do_not_overlap_are_served(view):
    want, got = values(5, 5, 5), values(5, 5, 5)
    terms = torch.ones(3, view(want).size(1))
    view(want).index_add_(0, I, terms)
    with embedlab.enabled():
        view(got).index_add_(0, I, terms)
    assert served() == {"index_add": 1}
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("bad", [4, -5, -1])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.T.contiguous().index_select(1, i),
        lambda x, i: x.index_add_(0, i, torch.ones(2, 64)),
        lambda x, i: x[:, 0].index_add_(0, i, torch.ones(2)),
        lambda x, i: x.scatter_add_(0, i[:, None], torch.ones(2, 1)),
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x[i * 5],
        lambda x, i: x.index_put_((i * 5,), torch.ones(2, 64), accumulate=True),
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.embedding_bag(i[None], x, mode="max"),
    ],
)
def test_a_bad_index_has_stocks_error_and_changes_nothing(call, bad):
    index, table = tensor([0, bad]), torch.zeros(4, 64)
    with pytest.raises((IndexError, RuntimeError)) as stock:
        call(table.clone(), index)
    with embedlab.enabled(), pytest.raises(stock.type):
        call(table, index)
    assert not table.any()


def test_it_nests():
    embedlab.disable()  # with nothing to undo
    with warnings.catch_warnings(action="error"):
        embedlab.enable()
    with pytest.raises(KeyError), embedlab.enabled():
        raise KeyError
    assert is_on()
    embedlab.disable()
    assert not is_on()


EVENTS = "enable", "disable", "override", "remove"


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize(
    "events",
    [
        e
        for e in itertools.permutations(EVENTS)
        if e.index("enable") < e.index("disable") and e.index("override") < e.index("remove")
    ],
    ids="-".join,
)
def test_another_kernel_may_come_and_go_at_any_time(events):
    """As torch's own overrides do, this one keeps the kernel that it replaced, and falls back on it."""
    reached, past = [], []

    def override():
        replaced = torch.library.get_kernel("aten::scatter_add", "CPU")

        def kernel(keys, *args):
            reached.append(1)
            return replaced.call_boxed(keys, *args)

        library.impl("scatter_add", kernel, "CPU", with_keyset=True)

    with torch.library._scoped_library("aten", "IMPL") as library:
        actions = dict(
            zip(EVENTS, (embedlab.enable, embedlab.disable, override, library._destroy), strict=True)
        )
        for event in events:
            actions[event]()
            past.append(event)
            on, overridden = (first in past and last not in past for first, last in (EVENTS[:2], EVENTS[2:]))
            for terms, ours in ((I.float(), on), (I, False)):  # integers go to stock
                reached.clear()
                assert terms.scatter_add(0, I, terms).tolist() == [1, 3, 0]
                assert embedlab.coverage(reset=True).get("scatter_add", Calls()).ours == ours
                assert len(reached) == (overridden and not ours)
            assert stock_overrides("CPU") == ("scatter_add" if overridden else "")


def test_other_backends_pass_by():
    with embedlab.enabled():
        assert X.to("meta")[I].is_meta
        assert X.to_sparse().index_select(0, I).to_dense().equal(X.index_select(0, I))


def test_other_threads_are_reached_and_survive_switching():
    stop, right = threading.Event(), []

    def look_up():
        while not stop.is_set():
            right.append(X[I].equal(X.index_select(0, I)) and len(X[X > 9]) == 0)

    thread = threading.Thread(target=look_up)
    thread.start()
    try:
        for _ in range(100):
            with embedlab.enabled():
                seen = len(right)
                while len(right) < seen + 2 and thread.is_alive():
                    stop.wait(1e-4)
    finally:
        stop.set()
        thread.join()
    assert all(right) and embedlab.coverage()["index_select"].ours >= 100


def test_versions_inference_mode_and_copy_on_write():
    table = torch.zeros(4, 3)
    lazy = torch._lazy_clone(table)
    with embedlab.enabled():
        lazy.index_add_(0, I, X[:3])
        with torch.inference_mode():
            assert torch.zeros(4, 3).index_add_(0, I, X[:3]).equal(lazy)
    assert lazy._version == 1 and not table.any()


def test_a_compiled_model_still_trains():
    def loss(weight):
        return (
            F.embedding_bag(I[None], weight) * F.embedding_bag(I[None], weight, mode="max") * weight[I]
        ).sum()

    weight = X.clone().requires_grad_()
    want = grad(loss(weight), weight)
    with embedlab.enabled():
        torch.testing.assert_close(grad(torch.compile(loss, fullgraph=True)(weight), weight), want)
