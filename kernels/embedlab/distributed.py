"""Sparse gradients under DistributedDataParallel, on backends such as NCCL that have no sparse all-reduce."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel.distributed import DistributedDataParallel, _find_tensors

from embedlab._sparse import rows_and_sums, summed

__all__ = ["register"]

_NO_GRADIENT = -1  # in place of a count of rows


def register(model: nn.Module) -> None:
    """Make `model`, a `DistributedDataParallel`, average its sparse gradients with dense collectives.

    Call it once on every rank, before the first backward. Each rank gathers the others' rows and sums them in
    rank order, so all get the same bits. Dense gradients are all-reduced as usual. It takes the place of the
    one communication hook that DDP allows.
    """
    ddp = getattr(model, "_orig_mod", model)  # what torch.compile wrapped
    if not isinstance(ddp, DistributedDataParallel):
        raise TypeError(f"argument 'model' must be DistributedDataParallel, not {type(ddp).__name__}")
    # Here, because a torch without distributed support has neither this nor `dist.GradBucket`.
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    placeholders = _Placeholders()

    def sparse_hook(group: dist.ProcessGroup, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        grad = bucket.buffer()
        if not grad.is_sparse:
            return allreduce_hook(group, bucket)
        (table,) = bucket.parameters()
        average = _average(grad, placeholders.take(table), group)
        if average is None:  # as DDP leaves a dense parameter that no rank used
            table.grad = None
        future: torch.futures.Future[Tensor] = torch.futures.Future(
            devices=[] if grad.is_cpu else [grad.device]
        )
        future.set_result(_no_rows(grad) if average is None else average)
        return future

    ddp.register_comm_hook(ddp.process_group, sparse_hook)
    if ddp.find_unused_parameters or ddp.static_graph:
        ddp.register_forward_hook(placeholders.watch)


class _Placeholders:
    """Empty gradients for the tables that a rank's forward skips. DDP needs a sparse gradient to exist."""

    def __init__(self) -> None:
        self._given: dict[Tensor, Tensor] = {}

    @torch._disable_dynamo
    def watch(self, ddp: DistributedDataParallel, _: object, output: object) -> None:
        """Supplies them as the backward starts, since `zero_grad` may follow the forward."""
        if not ddp.require_backward_grad_sync:
            return
        modules = (m for m in ddp.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.sparse)
        tables = [module.weight for module in modules if module.weight.requires_grad]
        for tensor in _find_tensors(output):
            if tensor.grad_fn:
                tensor.register_hook(lambda _: self._supply(tables))

    def _supply(self, tables: Sequence[Tensor]) -> None:
        for table in tables:
            if table.grad is None:
                table.grad = self._given[table] = _no_rows(table)

    def take(self, table: Tensor) -> bool:
        """Whether the table's gradient is a placeholder that no backward has added to. It then forgets it."""
        given = self._given.pop(table, None)
        return given is not None and given is table.grad and given._version == 0


def _average(grad: Tensor, is_placeholder: bool, group: "dist.ProcessGroup") -> Tensor | None:
    """The mean of the ranks' gradients, coalesced, or None if no rank has one."""
    rows, sums = rows_and_sums(grad.detach())
    ranks = group.size()
    count = rows.new_tensor([_NO_GRADIENT if is_placeholder else len(rows)])
    counts = _gathered(count, [1] * ranks, group).tolist()
    if max(counts) <= 0:
        return _no_rows(grad) if 0 in counts else None
    counts = [max(count, 0) for count in counts]
    # Dividing first, as DDP does, keeps a float16 sum in range.
    rows, terms = _gathered(rows, counts, group), _gathered(sums / ranks, counts, group)
    return _coalesced(*summed(rows, terms, grad.size(0)), grad.shape)


def _gathered(own: Tensor, counts: Sequence[int], group: "dist.ProcessGroup") -> Tensor:
    """Every rank's tensor, one after the other. They travel padded to one length."""
    padded = own.new_zeros(max(counts), *own.shape[1:])
    padded[: len(own)] = own
    parts = [torch.empty_like(padded) for _ in counts]
    dist.all_gather(parts, padded, group=group)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def _no_rows(like: Tensor) -> Tensor:
    rows = torch.empty(0, dtype=torch.int64, device=like.device)
    return _coalesced(rows, torch.empty(0, like.size(1), dtype=like.dtype, device=like.device), like.shape)


def _coalesced(rows: Tensor, sums: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(rows[None], sums, shape, is_coalesced=True, check_invariants=False)
