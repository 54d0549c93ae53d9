"""Liger-Kernel's Triton embedding."""

from functools import partial

from suites.catalog.peers import enter, refuse_extras, require
from suites.catalog.problem import Call, Inputs
from suites.catalog.registry import Skipped, Unsupported


@enter("liger", "embedding", usage="LigerEmbedding(...)")
def embedding(inputs: Inputs) -> Call:
    indices, weight = inputs.args
    if not weight.is_cuda:
        raise Skipped("Liger needs a GPU")
    kernels = require("liger_kernel.ops.experimental.embedding", "liger-kernel")
    # LigerEmbedding's padding_idx zeroes the output, which is not stock's meaning.
    refuse_extras("Liger", inputs.case, inputs.kwargs)
    if max(weight.numel(), indices.numel() * weight.shape[1]) >= 2**31:
        raise Unsupported("Liger's element offsets may be 32-bit")
    return Call(partial(kernels.LigerEmbeddingFunction.apply, weight, indices))
