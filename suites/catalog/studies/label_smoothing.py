"""When does a sparse gradient pay? A label-smoothed loss, then a sweep of the share of elements touched."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from suites.catalog.ops.ours import op
from suites.catalog.problem import Call, Expected, Inputs
from suites.catalog.registry import implementation, suite
from suites.catalog.studies.study import Study
from suites.inputs import seeded
from suites.model.cases import DTYPE_BYTES, Case, Request, Workload

_STOCK: dict[str, Callable[..., Tensor]] = {"embedding": functional.embedding, "gather": torch.gather}
PUBLISHED_TOKENS, PUBLISHED_WORDS = 9_000, 30_000
_SMOOTHING = 0.1
_PADDING_EVERY = 10
_MOST_LOGITS = 2**24  # for a user's vocabulary, outside `full`
_SHARES = {
    "smoke": (0.01, 1.0),
    "default": (0.001, 0.01, 0.05, 0.25, 1.0),
    "full": (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0),
}


def _loss_workload(request: Request) -> Workload:
    """`rows` is the vocabulary and `lookups` the tokens."""
    large = request.preset == "full" or (request.device_type == "cuda" and request.preset != "smoke")
    if load := request.workload:
        most = PUBLISHED_TOKENS * PUBLISHED_WORDS if large else _MOST_LOGITS
        tokens = max(most // load.rows, 1)
        return (
            load if load.lookups <= tokens else replace(load, name=f"{load.name}-cut{tokens}", lookups=tokens)
        )
    tokens, words = (PUBLISHED_TOKENS, PUBLISHED_WORDS) if large else (500, PUBLISHED_WORDS)
    if request.preset == "smoke":
        tokens, words = 100, 2_000
    return Workload(f"{tokens}-tokens-{words}-words", words, 1, tokens, zipf=1.05)


def _sweep(request: Request) -> Iterator[tuple[str, float, Workload]]:
    """Both ops read a tensor of the same size: 1,000 wide for gather, 100 for embedding."""
    elements = 100_000 if request.preset == "smoke" else 2_000_000
    if request.device_type == "cuda" and request.preset != "smoke":
        elements = 50_000_000
    for name, width in (("gather", 1_000), ("embedding", 100)):
        rows = elements // width
        for share in _SHARES[request.preset]:
            lookups = round(share * (elements if name == "gather" else rows))
            yield name, share, Workload(f"{rows}x{width}", rows, width, lookups)


@suite("label_smoothing")
class LabelSmoothing(Study):
    dtypes = ("float32", "float64")

    def cases(self, request: Request) -> Iterator[Case]:
        yield Case(self.name, _loss_workload(request), "backward", options={"op": "loss"})
        for name, share, load in () if request.workload else _sweep(request):
            # Until it is coalesced, stock's sparse gradient only aliases its inputs and looks free.
            options = {"op": name, "share_touched": share, "sparse": "coalesced"}
            yield Case(self.name, load, "backward", options=options)  # type: ignore[arg-type]

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        return (_loss_inputs if case.options["op"] == "loss" else _sweep_inputs)(case, device)

    def reference(self, inputs: Inputs) -> list[Expected]:
        return [(_loss_reference if inputs.case.options["op"] == "loss" else _sweep_reference)(inputs)]

    def footprint(self, case: Case) -> int:
        if case.options["op"] != "loss":
            return 4 * case.workload.rows * case.workload.dim * DTYPE_BYTES[case.dtype]
        # The logits, each implementation's log-softmax, three gradients and the float64 reference.
        return case.workload.rows * case.workload.lookups * (8 * DTYPE_BYTES[case.dtype] + 8)


def _loss_inputs(case: Case, device: torch.device) -> Iterator[Inputs]:
    load = case.workload
    logits = seeded.values((load.lookups, load.rows), case.dtype, device, "logits")
    padding = torch.arange(1, load.lookups + 1, device=device) % _PADDING_EVERY == 0
    # One batch: each graph holds a log-softmax as large as the logits.
    indices = next(seeded.lookups(load)).indices
    targets = seeded.index_tensor(indices, case.index_dtype, device)[:, None]
    columns = seeded.skew_columns(indices) | {"share_touched": 1 / load.rows}
    yield Inputs(case, (logits, targets, padding), wrt=(logits,), columns=columns)


def _loss(gather: Callable[..., Tensor], logits: Tensor, targets: Tensor, padding: Tensor) -> Tensor:
    log_probs = logits.log_softmax(1)
    per_token = (1 - _SMOOTHING) * gather(log_probs, 1, targets)[:, 0] + _SMOOTHING * log_probs.mean(1)
    return -per_token.masked_fill(padding, 0).sum()


def _loss_reference(inputs: Inputs) -> Expected:
    """The softmax less the smoothed target distribution, built in place."""
    logits, targets, padding = inputs.args
    tokens, words = logits.shape
    gradient = logits.to(torch.float64, copy=True).exp_()
    gradient.div_(gradient.sum(1, keepdim=True)).sub_(_SMOOTHING / words)
    gradient[torch.arange(tokens, device=logits.device), targets[:, 0]] -= 1 - _SMOOTHING
    gradient[padding] = 0
    # Logits lie in (-1, 1), so the subtractions cancel only in a vocabulary of a few words.
    return Expected(gradient, 1.0 if words < 16 else None, 4 * words + 64)


def _sweep_inputs(case: Case, device: torch.device) -> Iterator[Inputs]:
    """No element is touched twice, so the share is exact."""
    load, gathers = case.workload, case.options["op"] == "gather"
    source = seeded.values((load.rows, load.dim), case.dtype, device, "table")
    shape = (load.rows, load.lookups // load.rows) if gathers else (load.lookups, load.dim)
    upstream = seeded.values(shape, case.dtype, device, "upstream")
    choices = load.dim if gathers else load.rows
    order = np.argsort(seeded.bits(choices, "order"))
    for batch in range(4):
        shifts = seeded.bits(load.rows if gathers else 1, f"shifts {batch}") % np.uint64(choices)
        picks = (order[: shape[1] if gathers else shape[0]] + shifts.astype(int)[:, None]) % choices
        index = seeded.index_tensor(picks, case.index_dtype, device)
        args = (source, 1, index) if gathers else (index[0], source)
        yield Inputs(case, args, wrt=(source,), upstream=upstream)


def _sweep_reference(inputs: Inputs) -> Expected:
    assert inputs.upstream is not None
    gradient = torch.zeros_like(inputs.wrt[0], dtype=torch.float64)
    if inputs.case.options["op"] == "gather":
        rows = torch.arange(len(gradient), device=gradient.device)[:, None]
        gradient[rows, inputs.args[2]] = inputs.upstream.double()
    else:
        gradient[inputs.args[0]] = inputs.upstream.double()
    return Expected(gradient, terms=1)


def _bind(ours: bool, sparse: bool, inputs: Inputs) -> Call:
    kind = inputs.case.options["op"]
    name, keyword = ("embedding", "sparse") if kind == "embedding" else ("gather", "sparse_grad")
    # The loss adds its sparse gradient to a dense one, which needs no coalescing.
    lookup = op(name, coalesce=sparse and kind != "loss") if ours else _STOCK[name]
    lookup = partial(lookup, **{keyword: sparse})
    return Call(partial(_loss, lookup, *inputs.args) if kind == "loss" else partial(lookup, *inputs.args))


for (_library, _origin), _sparse in product((("torch", "stock"), ("embedlab", "ours")), (False, True)):
    _name = _library + "-sparse" * _sparse
    _enter = implementation(
        _name, "label_smoothing", setup=True, sparse=_sparse, origin=_origin, family=_library
    )
    _enter(partial(_bind, _origin == "ours", _sparse))
