"""Float64 answers from NumPy and SciPy, which share no kernel with anything that races."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from suites.catalog.problem import Expected, Inputs

_BLOCK_BYTES = 2**28
_BLOCK_TERMS = 2**27  # elements that `summed_rows` fetches at a time


def host(tensor: Tensor | None) -> np.ndarray:
    assert tensor is not None
    tensor = tensor.detach().cpu()
    return tensor.to(torch.float64 if tensor.is_floating_point() else torch.int64).numpy()


def take(tensor: Tensor, rows: np.ndarray) -> Tensor:
    """Some rows, on the host, by NumPy's indexing of their bits. A GPU's table is fetched in blocks."""
    bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    step = max(1, _BLOCK_BYTES // max(1, bits[:1].nbytes))
    taken = torch.empty(*rows.shape, *bits.shape[1:], dtype=bits.dtype)
    for start in range(0, len(bits), step):
        if (inside := (start <= rows) & (rows < start + step)).any():
            block = bits[start : start + step].cpu().numpy()
            taken.numpy()[inside] = block.take(rows[inside] - start, axis=0)
    return taken.view(tensor.dtype)


def weighted_sums(
    targets: np.ndarray, count: int, weights: np.ndarray, matrix: np.ndarray, sources: np.ndarray
) -> Expected:
    """`count` rows, where row `targets[i]` receives `weights[i] * matrix[sources[i]]`."""

    def apply(factors: np.ndarray, dense: np.ndarray) -> Tensor:
        linear = scipy.sparse.csr_array((factors, (targets, sources)), shape=(count, len(matrix)))
        return torch.from_numpy(linear @ dense)

    # Adding a zero rounds nothing. Counting by element is worth its cost only where many are zero.
    if 4 * np.count_nonzero(matrix) < 3 * matrix.size:
        terms = apply(np.ones(len(targets)), (matrix != 0) * 1.0)
    else:
        terms = torch.from_numpy(np.bincount(targets, minlength=count)[:, None])
    terms += 2  # a weight's rounding, and a division
    return Expected(apply(weights, matrix), apply(abs(weights), abs(matrix)), terms)


def summed_rows(
    targets: np.ndarray, count: int, weights: np.ndarray, tensor: Tensor | None, sources: np.ndarray
) -> Expected:
    """`weighted_sums` of a tensor's rows. A large one is fetched in blocks, to spare the host's memory."""
    assert tensor is not None
    if tensor.numel() <= _BLOCK_TERMS:
        return weighted_sums(targets, count, weights, host(tensor), sources)
    value, magnitude = (torch.zeros(count, tensor.size(1), dtype=torch.float64) for _ in range(2))
    step = max(1, _BLOCK_TERMS // tensor.size(1))
    for start in range(0, len(tensor), step):
        inside = (start <= sources) & (sources < start + step)
        rows, places = np.unique(targets[inside], return_inverse=True)
        block = host(tensor[start : start + step])
        sums = weighted_sums(places, len(rows), weights[inside], block, sources[inside] - start)
        value.numpy()[rows] += sums.value.numpy()
        magnitude.numpy()[rows] += np.asarray(sums.magnitude)
        del block, sums  # before the next ones are made
    return Expected(value, magnitude, torch.from_numpy(np.bincount(targets, minlength=count)[:, None] + 2))


def summed_rows_bytes(lookups: int, table_elements: int) -> int:
    """About what a reference through `summed_rows` takes: some float64 tables, a block and the indices."""
    return 32 * table_elements + 20 * _BLOCK_TERMS + 64 * lookups


def added_to(table: Tensor, sums: Expected) -> Expected:
    """`sums`, with one entry for each of the table's elements, added into its values."""
    assert sums.magnitude is not None
    old = torch.from_numpy(host(table)).view(sums.value.shape)
    return Expected(old + sums.value, old.abs().add_(sums.magnitude), sums.terms, shape=tuple(table.shape))


def row_sums(
    inputs: Inputs, table: Tensor, indices: np.ndarray, bags: np.ndarray, count: int, weights: np.ndarray
) -> Expected:
    """A lookup: row `bags[i]` of `count` receives `weights[i] * table[indices[i]]`."""
    rows, sources = np.unique(indices, return_inverse=True)
    matrix = host(take(table, rows))
    if inputs.kwargs.get("max_norm") is None:
        return weighted_sums(bags, count, weights, matrix, sources)
    sums = weighted_sums(bags, count, weights, clipped(matrix, inputs), sources)
    return after_clipping(sums, table.shape[1])


def clipped(matrix: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The rows as `max_norm` leaves them."""
    limit = inputs.kwargs["max_norm"]
    norms = np.linalg.norm(matrix, inputs.kwargs.get("norm_type", 2), axis=1, keepdims=True)
    return matrix * np.where(norms > limit, limit / (norms + 1e-7), 1)


def after_clipping(sums: Expected, width: int) -> Expected:
    """Allows for the roundings of `max_norm`."""
    # The worst case for a norm, one rounding per column, would let any half-precision result pass.
    return replace(sums, terms=sums.terms + math.isqrt(width) + 8, roundings=2)


def row_gradient(inputs: Inputs, indices: np.ndarray, bags: np.ndarray, weights: np.ndarray) -> Expected:
    """A lookup's transpose: table row `indices[i]` receives `weights[i] * upstream[bags[i]]`."""
    rows, targets = np.unique(indices, return_inverse=True)
    sums = summed_rows(targets, len(rows), weights, inputs.upstream, bags)
    return replace(sums, rows=torch.from_numpy(rows), shape=tuple(inputs.wrt[0].shape))


def element_gradient(positions: np.ndarray, terms: np.ndarray, shape: tuple[int, ...]) -> Expected:
    """A tensor of `shape` whose flat element `positions[i]` receives `terms[i]`."""
    positions, terms, size = positions.ravel(), terms.ravel(), math.prod(shape)
    rows = None
    if size > 4 * len(positions):
        touched, positions = np.unique(positions, return_inverse=True)
        rows, size = torch.from_numpy(touched), len(touched)
    value, magnitude, count = (
        torch.from_numpy(np.bincount(positions, weights, size)).view(-1, 1)
        for weights in (terms, abs(terms), terms != 0)
    )
    return Expected(value, magnitude, count, rows, shape)


def gradient_weights(inputs: Inputs, indices: np.ndarray) -> np.ndarray:
    """Each lookup's share of the gradient: none for padding, less for a frequent row."""
    weights = (indices != inputs.kwargs.get("padding_idx", -1)).astype(np.float64)
    if inputs.kwargs.get("scale_grad_by_freq"):
        _, inverse, counts = np.unique(indices, return_inverse=True, return_counts=True)
        weights /= counts[inverse]
    return weights
