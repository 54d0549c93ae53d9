"""Optimizers that apply a table's sparse gradient in one pass, and take dense gradients too.

All but `RowWiseAdagrad` subclass stock's, and take stock's arguments and state dicts.
"""

from embedlab.optim import clipping
from embedlab.optim.conversion import convert
from embedlab.optim.row_wise import RowWiseAdagrad
from embedlab.optim.rules import SGD, Adagrad, Adam, AdamW, SparseAdam

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "RowWiseAdagrad", "SparseAdam", "convert"]

for _public in (SGD, Adagrad, Adam, AdamW, RowWiseAdagrad, SparseAdam):
    _public.__module__ = __name__  # the name that pickles hold

clipping.supply_sparse_norm()
