"""The ops. One that has a namesake in torch takes its arguments, and csrc/torch/ops/ checks them."""

from torch import Tensor

from embedlab._calls import call
from embedlab._options import gradient_flags


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    algorithm: str = "sorted",
    coalesce: bool = False,
    accumulate: bool = False,
    inplace: bool = True,
) -> Tensor:
    """The rows of the table `weight` that the indices in `input` name, as `torch.nn.functional.embedding`.

    padding_idx: a row that gets no gradient.
    max_norm, norm_type: each row that is read is first scaled down to this norm, of this order.
    scale_grad_by_freq: divides each row's gradient by the number of times that it was read.
    sparse: gives `weight` a sparse gradient.
    algorithm: sums a dense gradient in a fixed order ("sorted") or atomically ("index_add").
    coalesce: a sparse gradient has each row once, with the dense gradient's bits.
    accumulate: adds only the touched rows into a dense `.grad` that is already there.
    inplace: if False, `max_norm` applies to the rows as they are read, and leaves the table alone.
    """
    flags = gradient_flags(algorithm, sparse, coalesce, accumulate)
    rows = padding_idx, max_norm, norm_type, scale_grad_by_freq, inplace
    return call("embedding", (weight, input, *rows, flags))


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    algorithm: str = "sorted",
    coalesce: bool = False,
    accumulate: bool = False,
    inplace: bool = True,
) -> Tensor:
    """One row for each bag of the rows of `weight`, as `torch.nn.functional.embedding_bag`.

    input: the indices. Each row of a 2-D one is a bag, and a 1-D one is cut at `offsets`.
    offsets: where each bag starts. With `include_last_offset`, one more value ends the last bag.
    mode: "sum", "mean" or "max".
    per_sample_weights: a factor for each index, for "sum" alone.
    padding_idx: a row that is left out of its bag. The other arguments are those of `embedding`.
    """
    flags = gradient_flags(algorithm, sparse, coalesce, accumulate)
    bags = input, offsets, per_sample_weights, include_last_offset, mode
    rows = padding_idx, max_norm, norm_type, scale_grad_by_freq, inplace
    return call("embedding_bag", (weight, *bags, *rows, flags))


def gather(
    input: Tensor,
    dim: int,
    index: Tensor,
    *,
    sparse_grad: bool = False,
    out: Tensor | None = None,
    algorithm: str = "sorted",
    coalesce: bool = False,
    accumulate: bool = False,
) -> Tensor:
    """The elements of `input` that `index` names along `dim`, in the shape of `index`, as `torch.gather`.

    `sparse_grad` gives `input` a sparse gradient, and `out` receives the result. The other keywords are those
    of `embedding`.
    """
    flags = gradient_flags(algorithm, sparse_grad, coalesce, accumulate, "sparse_grad")
    return call("gather", (input, dim, index, out, flags))


def aggregate(
    x: Tensor,
    senders: Tensor,
    receivers: Tensor,
    weights: Tensor | None = None,
    *,
    reduce: str = "sum",
    rows: int | None = None,
) -> Tensor:
    """For each receiver, the rows of `x` that its edges send, reduced to one. With no edges it gets zeros.

    senders, receivers: edge e goes from row `senders[e]` of `x` to row `receivers[e]` of the result.
    weights: a factor for each edge, or (edges, heads) of them for `x` of shape (nodes, heads, width).
    reduce: "sum", "mean", "amax" or "amin". Edges that tie for a maximum share its gradient equally.
    rows: the number of receivers. The default is that of the rows of `x`.
    """
    return call("aggregate", (x, senders, receivers, weights, reduce, rows))


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices of `input` that the vector `index` names along `dim`, as `torch.index_select`.

    `out` receives the result.
    """
    return call("index_select", (input, dim, index, out))


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: complex = 1, out: Tensor | None = None
) -> Tensor:
    """`input`, with `alpha` times slice i of `source` added to its slice `index[i]` along `dim`.

    As `torch.index_add`. `out` receives the result, and `out=input` adds in place.
    """
    if type(alpha) is not int and hasattr(alpha, "item"):  # torch.ops takes only Python's own numbers
        alpha = alpha.item()
    return call("index_add", (input, dim, index, source, alpha, out))


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input`, with each element of `src` added where that of `index` says along `dim`.

    As `torch.scatter_add`. `out` receives the result, and `out=input` adds in place.
    """
    return call("scatter_add", (input, dim, index, src, out))
