"""Sparse gradients and snapshots for the optimizers' tests."""

import copy

import torch

from tests.ops.oracles import skewed, values


def sparse(rows, terms, shape):
    return torch.sparse_coo_tensor(rows[None], terms, shape, check_invariants=False)


def gradient(table, seed, lookups=300):
    rows = skewed(len(table), lookups, seed=seed)
    return sparse(rows, values(lookups, table.size(1), dtype=table.dtype, seed=seed), table.shape)


def everything(optimizer):
    params = [param.detach() for group in optimizer.param_groups for param in group["params"]]
    return copy.deepcopy([params, optimizer.state_dict()["state"]])
