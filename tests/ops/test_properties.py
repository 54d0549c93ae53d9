"""Random shapes, layouts and options against the float64 oracle: values, gradients and second derivatives."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import embedlab
from tests.ops import oracles
from tests.ops.oracles import FLOATS, INDEX_DTYPES

seeded = settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
GRADIENTS = st.sampled_from(
    [{}, {"algorithm": "index_add"}, {"sparse": True}, {"sparse": True, "coalesce": True}]
)
WIDTHS = st.sampled_from([0, 1, 2, 3, 7, 8, 9, 16, 31, 33, 64, 100, 150])


def integers(draw, shape, low, high, dtype):
    """A tensor in a drawn memory layout: contiguous, unaligned, sliced, transposed or expanded."""
    rng = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    data = torch.randint(low, high, tuple(shape), generator=rng, device="cpu").to(
        torch.get_default_device(), dtype
    )
    layout = draw(
        st.sampled_from(["plain", "plain", "unaligned", "stepped", "padded", "reversed", "expanded"])
    )
    if layout == "unaligned":
        return data.new_empty(data.numel() + 1)[1:].view(data.shape).copy_(data)
    if layout == "plain" or data.dim() == 0 or data.numel() == 0:
        return data
    if layout == "stepped":
        return data.new_empty(*shape, 2)[..., 0].copy_(data)
    if layout == "padded":
        return data.new_empty([n + 1 for n in shape])[(slice(1, None),) * len(shape)].copy_(data)
    if layout == "reversed":
        axes = list(reversed(range(data.dim())))
        return data.permute(axes).contiguous().permute(axes)
    return data.narrow(draw(st.integers(0, data.dim() - 1)), 0, 1).expand(shape)


def check(draw, ours, oracle, *inputs):
    """Compares the value, the gradients, and the gradients' own derivatives."""
    dtype = inputs[0].dtype
    upstream = integers(draw, oracle(*inputs).shape, -2, 3, dtype)
    directions = [integers(draw, x.shape, -2, 3, dtype) for x in inputs]

    def derivatives(function, cast):
        leaves = [cast(x).detach().requires_grad_() for x in (*inputs, upstream)]
        out = function(*leaves[:-1])
        first = torch.autograd.grad(out, leaves[:-1], leaves[-1], create_graph=True)
        second = torch.autograd.grad(first, leaves, [cast(d) for d in directions], materialize_grads=True)
        return [t.detach().double().to_dense() for t in (out, *first, *second)]

    slack = 40 * torch.finfo(dtype).eps if dtype.itemsize > 2 else 4 * torch.finfo(dtype).eps
    for got, want in zip(
        derivatives(ours, lambda t: t), derivatives(oracle, torch.Tensor.double), strict=True
    ):
        scale = float(want.abs().max()) if want.numel() else 0
        torch.testing.assert_close(got, want, rtol=0, atol=slack * max(scale, 2))


def table_and_options(draw):
    rows = draw(st.integers(1, 12))
    weight = integers(draw, (rows, draw(WIDTHS)), -4, 5, draw(st.sampled_from(FLOATS)))
    padding = draw(st.none() | st.integers(-rows, rows - 1))
    return weight, {"padding_idx": padding, "scale_grad_by_freq": draw(st.booleans())}


def drawn_gradient(draw, dtype):
    gradient = draw(GRADIENTS)
    # Atomic adds round at every step, which only the wider dtypes survive within this tolerance.
    return {} if "algorithm" in gradient and dtype.itemsize == 2 else gradient


@seeded
@given(data=st.data())
def test_embedding(device, data):
    draw = data.draw
    weight, options = table_and_options(draw)
    shape = draw(st.lists(st.integers(0, 6), max_size=3))
    index = integers(draw, shape, 0, len(weight), draw(st.sampled_from(INDEX_DTYPES)))
    gradient = drawn_gradient(draw, weight.dtype)
    check(
        draw,
        lambda w: embedlab.embedding(index, w, **options, **gradient),
        lambda w: oracles.embedding(index, w, **options),
        weight,
    )


@settings(seeded, max_examples=250)
@given(data=st.data())
def test_embedding_bag(device, data):
    draw = data.draw
    weight, options = table_and_options(draw)
    mode, gradient = draw(st.sampled_from(["sum", "sum", "mean", "max"])), drawn_gradient(draw, weight.dtype)
    if mode == "max":
        options["scale_grad_by_freq"], gradient = False, {} if "sparse" in gradient else gradient
    sizes = draw(st.lists(st.integers(0, 5) | st.just(70), max_size=5))
    last, square = draw(st.booleans()), draw(st.booleans())
    sizes = sizes[:1] * len(sizes) if square else sizes
    edges = [sum(sizes[:b]) for b in range(len(sizes) + 1)]
    shape = (len(sizes), sizes[0] if sizes else 3) if square else (edges[-1],)
    index = integers(draw, shape, 0, len(weight), draw(st.sampled_from(INDEX_DTYPES)))
    offsets = (
        None
        if square
        else torch.tensor(edges if last else edges[:-1], dtype=draw(st.sampled_from(INDEX_DTYPES)))
    )
    scale = [integers(draw, shape, -2, 3, weight.dtype)] if mode == "sum" and draw(st.booleans()) else []

    def ours(w, s=None):
        return embedlab.embedding_bag(
            index,
            w,
            offsets,
            mode=mode,
            per_sample_weights=s,
            include_last_offset=last,
            **options,
            **gradient,
        )

    check(
        draw,
        ours,
        lambda w, s=None: oracles.embedding_bag(index, w, edges, mode, s, **options),
        weight,
        *scale,
    )


@settings(seeded, max_examples=200)
@given(data=st.data())
def test_gather(device, data):
    draw = data.draw
    shape = draw(st.lists(st.integers(1, 4), max_size=3))
    shape.insert(draw(st.integers(0, len(shape))), draw(st.sampled_from([1, 5, 17, 40])))
    dim = draw(st.integers(0, len(shape) - 1))
    source = integers(draw, shape, -4, 5, draw(st.sampled_from(FLOATS)))
    extents = [
        draw(st.integers(0, 9) if a == dim else st.just(n) | st.integers(1, n)) for a, n in enumerate(shape)
    ]
    index = integers(draw, extents, 0, shape[dim], draw(st.sampled_from(INDEX_DTYPES)))
    gradient = {k.replace("sparse", "sparse_grad"): v for k, v in drawn_gradient(draw, source.dtype).items()}
    axis = dim - len(shape) * draw(st.booleans())
    check(
        draw,
        lambda x: embedlab.gather(x, axis, index, **gradient),
        lambda x: oracles.gather(x, dim, index),
        source,
    )
