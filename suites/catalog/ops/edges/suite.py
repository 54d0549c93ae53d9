"""The answers to the edge cases. Every op adds weighted elements of one operand into its output."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from suites.catalog.ops import reference
from suites.catalog.ops.edges import cases, operands
from suites.catalog.ops.reference import host
from suites.catalog.problem import Expected, Inputs
from suites.catalog.registry import Suite
from suites.model.cases import Case, Request


@dataclass(frozen=True)
class Terms:
    """The output's flat element `targets[i]` receives `weights[i]` times the operand's `sources[i]`."""

    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    shares: np.ndarray  # what the gradient has in place of the weights
    shape: tuple[int, ...]  # of the output


class Edges(Suite):
    """Stands in for one op's suite on its edge cases."""

    def __init__(self, op: str) -> None:
        self.name = op

    def cases(self, request: Request) -> Iterable[Case]:
        return cases.listed(self.name)

    def inputs(self, case: Case, device: torch.device) -> Iterator[Inputs]:
        yield operands.build(case, device)

    def reference(self, inputs: Inputs) -> list[Expected]:
        operand, phase, adds = host(inputs.wrt[0]), inputs.case.phase, self.name in operands.ADDS
        if "max_norm" in inputs.kwargs:
            operand = reference.clipped(operand, inputs)
        terms = _of_rows(inputs, operand) if self.name.startswith("embedding") else _along_dim(inputs)
        if phase == "double_backward":
            return [
                _sums(terms.targets, terms.shares, host(inputs.cotangents[0]), terms.sources, terms.shape)
            ]
        if phase == "forward":
            sums = _sums(terms.targets, terms.weights, operand, terms.sources, terms.shape)
            if "max_norm" in inputs.kwargs:
                return [reference.after_clipping(sums, operand.shape[1])]
            return [reference.added_to(inputs.args[0], replace(sums, terms=sums.terms + 2)) if adds else sums]
        upstream = host(inputs.upstream)
        gradients = [_sums(terms.sources, terms.shares, upstream, terms.targets, operand.shape)]
        if adds:
            gradients.append(Expected(torch.from_numpy(upstream)))
        elif "per_sample_weights" in inputs.kwargs:
            gradients.append(_by_sample_weights(inputs, operand, terms))
        return gradients


def _sums(
    targets: np.ndarray, weights: np.ndarray, operand: np.ndarray, sources: np.ndarray, shape: tuple[int, ...]
) -> Expected:
    """Where nothing is added or scaled, the answer is a copy and must be exact."""
    size, products = math.prod(shape), weights * operand.ravel()[sources]
    value, magnitude, count = (
        torch.from_numpy(np.bincount(targets, each, size).astype(np.float64).reshape(shape))
        for each in (products, abs(products), products != 0)
    )
    copies = np.isin(weights, (0, 1)).all() and len(np.unique(targets)) == len(targets)
    return Expected(value, magnitude, 0 if copies else count + 2)  # a weight's rounding, and a division


def _of_rows(inputs: Inputs, table: np.ndarray) -> Terms:
    """`embedding` and `embedding_bag`, with a term for each lookup and column."""
    ids, options, width = host(inputs.args[0]).ravel(), inputs.kwargs, table.shape[1]
    kept = _unpadded(inputs, len(table))
    if inputs.case.suite == "embedding":
        bags, shape, weights = np.arange(len(ids)), (*inputs.args[0].shape, width), np.ones(len(ids))
    else:
        bags, count = _bags(inputs)
        shape, weights = (count, width), kept * 1.0
    if options.get("mode") == "mean":
        weights /= np.bincount(bags, kept).clip(min=1)[bags]
    if "per_sample_weights" in options:
        weights *= host(options["per_sample_weights"]).ravel()
    shares = weights * kept
    if options.get("scale_grad_by_freq"):
        shares /= np.bincount(ids)[ids]
    counts = np.ones((len(ids), width))
    if options.get("mode") == "max":  # only each column's first greatest entry counts
        counts[:] = 0
        for bag in np.unique(bags[kept]):
            members = np.flatnonzero(kept & (bags == bag))
            counts[members[table[ids[members]].argmax(axis=0)], np.arange(width)] = 1
    targets, sources = ((rows[:, None] * width + np.arange(width)).ravel() for rows in (bags, ids))
    return Terms(
        targets, sources, (weights[:, None] * counts).ravel(), (shares[:, None] * counts).ravel(), shape
    )


def _unpadded(inputs: Inputs, rows: int) -> np.ndarray:
    padding = inputs.kwargs.get("padding_idx")
    return host(inputs.args[0]).ravel() != (-1 if padding is None else padding % rows)


def _bags(inputs: Inputs) -> tuple[np.ndarray, int]:
    """Each lookup's bag, and the number of bags."""
    ids, _, offsets = inputs.args
    if offsets is None:
        return np.repeat(np.arange(len(ids)), ids.shape[1]), len(ids)
    starts = host(offsets)[: -1 if inputs.kwargs.get("include_last_offset") else None]
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=len(ids))), len(starts)


def _by_sample_weights(inputs: Inputs, table: np.ndarray, terms: Terms) -> Expected:
    ids, width = inputs.args[0], table.shape[1]
    rows = np.repeat(_unpadded(inputs, len(table)), width) * table.ravel()[terms.sources]
    lookups = np.repeat(np.arange(ids.numel()), width)
    sums = _sums(lookups, rows, host(inputs.upstream), terms.targets, tuple(ids.shape))
    return reference.after_clipping(sums, width) if "max_norm" in inputs.kwargs else sums


def _along_dim(inputs: Inputs) -> Terms:
    """`gather`, `index_select` and their transposes, the adds."""
    table, dim, index = inputs.args[:3]
    numbered, ids = _numbered(table), np.atleast_1d(host(index))
    if inputs.case.suite in ("gather", "scatter_add"):
        coordinates = list(np.indices(ids.shape))
        coordinates[dim] = ids
        picked, shape = numbered[tuple(coordinates)], tuple(index.shape)
    else:
        picked = numbered.take(ids, dim)
        shape = picked.shape
    weights = np.full(picked.size, inputs.kwargs.get("alpha", 1.0))
    if inputs.case.suite not in operands.ADDS:
        return Terms(np.arange(picked.size), picked.ravel(), weights, weights, shape)
    sources = _numbered(inputs.args[3])[tuple(map(slice, picked.shape))]
    return Terms(picked.ravel(), sources.ravel(), weights, weights, tuple(table.shape))


def _numbered(tensor: torch.Tensor) -> np.ndarray:
    return np.atleast_1d(np.arange(tensor.numel()).reshape(tensor.shape))
