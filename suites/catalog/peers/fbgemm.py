"""FBGEMM's table-batched embedding bags: with a dense gradient for the ops, and fused for a training step."""

import warnings
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from suites.catalog.peers import enter, refuse_extras, require
from suites.catalog.problem import Call, Inputs, Results
from suites.catalog.registry import Skipped, Unsupported
from suites.catalog.studies import training_step
from suites.model.cases import Case

_PRECISIONS = {torch.float32: "FP32", torch.float16: "FP16", torch.bfloat16: "BF16"}
# Its Adam leaves out the rows that were not looked up, so it is another optimizer.
_OPTIMIZERS = {
    "sgd": "EXACT_SGD",
    "adagrad": "EXACT_ADAGRAD",
    training_step.ROW_WISE: "EXACT_ROWWISE_ADAGRAD",
}
_USAGE = "DenseTableBatchedEmbeddingBagsCodegen(...)"
_WIDEST_ON_A_GPU = 2_048
_modules: WeakValueDictionary[tuple, nn.Module] = WeakValueDictionary()  # one serves a case's batches


def _library(weight: Tensor) -> ModuleType:
    """FBGEMM's training ops, if they take such a table."""
    if weight.is_cuda and (weight.shape[1] % 4 or weight.shape[1] > _WIDEST_ON_A_GPU):
        raise Unsupported(f"FBGEMM needs a width that is a multiple of 4, up to {_WIDEST_ON_A_GPU:,}")
    package = "fbgemm-gpu" if weight.is_cuda else "fbgemm-gpu-cpu"
    if weight.is_cuda and getattr(require("fbgemm_gpu", package), "__variant__", "") == "cpu":
        raise Skipped("fbgemm-gpu-cpu has no GPU kernels: replace it with fbgemm-gpu")
    tbe = require("fbgemm_gpu.split_table_batched_embeddings_ops_training", package)
    if weight.dtype not in _PRECISIONS or (weight.is_cpu and weight.dtype == torch.bfloat16):
        raise Unsupported(f"FBGEMM has no {weight.dtype} tables on this device")
    # Its op is differentiable, but registered in a way that torch warns about.
    warnings.filterwarnings("ignore", "fbgemm::.*an autograd kernel was not registered")
    return tbe


def _module(weight: Tensor, pooling: str) -> nn.Module:
    tbe = _library(weight)
    key = (weight.data_ptr(), weight.shape, weight.dtype, weight.requires_grad, pooling)
    if (module := _modules.get(key)) is None:
        precision = tbe.SparseType[_PRECISIONS[weight.dtype]]
        module = _modules[key] = tbe.DenseTableBatchedEmbeddingBagsCodegen(
            [tuple(weight.shape)],
            weights_precision=precision,
            output_dtype=precision,
            pooling_mode=tbe.PoolingMode[pooling],
            use_cpu=not weight.is_cuda,
        )
        module.weights = nn.Parameter(weight.detach().view(-1), weight.requires_grad)  # everyone's memory
    return module


def _call(inputs: Inputs, pooling: str, starts: Tensor, sample_weights: Tensor | None = None) -> Call:
    """The input is put in FBGEMM's layout beforehand, as its users' data loaders do."""
    indices, weight = inputs.args[:2]
    module = _module(weight, pooling)
    offsets = torch.cat([starts, starts.new_tensor([indices.numel()])]).to(indices.dtype)
    wrt = tuple(module.get_parameter("weights") if tensor is weight else tensor for tensor in inputs.wrt)

    def finish(results: Results) -> Results:
        if inputs.case.phase == "forward":
            return (results[0].to(weight.dtype),)  # its CPU kernels return float32
        return tuple(result.view(like.shape) for result, like in zip(results, inputs.wrt, strict=True))

    return Call(partial(module, indices.view(-1), offsets, sample_weights), wrt, finish)


@enter("fbgemm", "embedding", usage=_USAGE)
def embedding(inputs: Inputs) -> Call:
    refuse_extras("FBGEMM", inputs.case, inputs.kwargs)
    indices = inputs.args[0]
    # Its CPU kernels ignore PoolingMode.NONE, so on a CPU each lookup is a bag of one.
    starts = torch.arange(indices.numel(), device=indices.device)
    return _call(inputs, "NONE" if indices.is_cuda else "SUM", starts)


@enter("fbgemm", "embedding_bag", usage=_USAGE)
def embedding_bag(inputs: Inputs) -> Call:
    options = dict(inputs.kwargs)
    mode, sample_weights = options.pop("mode"), options.pop("per_sample_weights", None)
    refuse_extras("FBGEMM", inputs.case, ["max bags"] if mode == "max" else options)
    return _call(inputs, mode.upper(), inputs.args[2], sample_weights)


def _fused(case: Case, start: Sequence[Tensor]) -> training_step.Learner:
    tbe, *_ = map(_library, start)
    if start[0].dtype != torch.float32:
        raise Unsupported("FBGEMM's fused step is raced in float32, where it does not round at random")
    on_cpu, adagrad = start[0].is_cpu, case.options["optimizer"] != "sgd"
    place = (
        tbe.EmbeddingLocation["HOST" if on_cpu else "DEVICE"],
        tbe.ComputeDevice["CPU" if on_cpu else "CUDA"],
    )
    if any(table.size(1) % 4 for table in start):
        raise Unsupported("FBGEMM's fused modules need widths that are multiples of 4")
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, *place) for table in start],
        optimizer=tbe.OptimType[_OPTIMIZERS[str(case.options["optimizer"])]],
        learning_rate=training_step.LEARNING_RATE,
        eps=training_step.EPS,
        pooling_mode=tbe.PoolingMode.SUM,
        device=start[0].device,
    )
    tables = [own.copy_(table) for own, table in zip(module.split_embedding_weights(), start, strict=True)]
    accumulators = [state[0] for state in module.split_optimizer_states()] if adagrad else []

    def restart() -> None:
        for accumulator in accumulators:
            accumulator.fill_(training_step.ACCUMULATOR)

    restart()
    return training_step.Learner(
        lambda call: partial(module, *training_step.table_after_table(call)),
        lambda: None,  # its backward has done that
        tables,
        restart,
    )


# It updates in every backward, so it cannot accumulate.
enter(
    "fbgemm",
    "training_step",
    fused_update=True,
    when=lambda case: case.workload.calls == 1 and case.options["optimizer"] in _OPTIMIZERS,
    usage="SplitTableBatchedEmbeddingBagsCodegen(...)",
)(partial(training_step.train, build=_fused))
