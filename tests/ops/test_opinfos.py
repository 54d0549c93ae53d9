"""PyTorch's own sample and error inputs, under embedlab.enable() and through our functions."""

import functools

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import embedlab

pytest.importorskip("expecttest", reason="torch.testing._internal imports it")

# The op's name there, and in our coverage.
OPS = {
    "nn.functional.embedding": "embedding",
    "nn.functional.embedding_bag": "embedding_bag",
    "gather": "gather",
    "take_along_dim": "gather",
    "index_select": "index_select",
    "repeat_interleave": "index_select",
    "index_add": "index_add",
    "scatter_add": "scatter_add",
    "__getitem__": "index",
    "index_put": "index_put",
    "scatter": "scatter",
    "index_copy": "index_copy",
    "take": "take",
    "put": "put",
    **{f"scatter_reduce:{reduce}": "scatter_reduce" for reduce in ("sum", "mean", "amax", "amin", "prod")},
    **{f"index_reduce:{reduce}": "index_reduce" for reduce in ("mean", "amax", "amin", "prod")},
}


@functools.cache
def opinfo(name):
    with torch.device("cpu"), torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    # Importing torch's test helpers freezes the backends' flags, which other tests set.
    torch.backends.__allow_nonbracketed_mutation_flag = True
    name, _, variant = name.partition(":")
    return next(op for op in op_db if op.name == name and variant in ("", op.variant_test_name))


def outcome(function, sample):
    """The result, the inputs afterwards, and the gradients."""
    given = tree_map_only(
        torch.Tensor,
        lambda t: t.detach().clone().requires_grad_(t.requires_grad),
        (sample.input, sample.args, sample.kwargs),
    )
    out = function(given[0], *given[1], **given[2])
    tensors = [t for t in tree_leaves(given) if isinstance(t, torch.Tensor)]
    gradients = ()
    if out.requires_grad:
        upstream = torch.arange(out.numel(), device=out.device).view(out.shape).to(out.dtype) / 8
        gradients = torch.autograd.grad(
            out, [t for t in tensors if t.requires_grad], upstream, allow_unused=True
        )
    return out, tensors, [g if g is None else g.to_dense() for g in gradients]


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128, torch.int64], ids=str)
def test_samples_agree_with_stock(device, name, dtype):
    op, place = opinfo(name), "cuda" if device == "cuda" else "cpu"
    if dtype not in op.supported_dtypes(place):
        pytest.skip("stock does not take this dtype")
    variants = [op.op]
    if op.inplace_variant:
        variants.append(lambda x, *args, **kwargs: op.inplace_variant(x.clone(), *args, **kwargs))
    embedlab.coverage(reset=True)
    for sample in op.sample_inputs(place, dtype, requires_grad=dtype != torch.int64):
        for variant in variants:
            want = outcome(variant, sample)
            with embedlab.enabled():
                got = outcome(variant, sample)
            torch.testing.assert_close(
                got, want, atol=1e-4, rtol=1e-5, msg=lambda text, s=sample: f"{text}\n{s}"
            )
        if name in embedlab.__all__ and (dtype != torch.int64 or "add" not in name):
            torch.testing.assert_close(outcome(getattr(embedlab, name), sample), want, atol=1e-4, rtol=1e-5)
    calls = embedlab.coverage()[OPS[name]]
    assert calls.ours or (dtype == torch.int64 and calls.stock) or name == "index_put" or "prod" in name


@pytest.mark.parametrize(
    "name",
    ["nn.functional.embedding", "gather", "index_select", "index_add", "scatter_add", "scatter", "take"],
)
def test_errors_are_stocks(name):
    op = opinfo(name)
    errors = list(op.error_inputs("cpu"))
    assert errors
    for error in errors:
        sample = error.sample_input
        with embedlab.enabled(), pytest.raises(error.error_type, match=error.error_regex or None):
            op(sample.input, *sample.args, **sample.kwargs)
