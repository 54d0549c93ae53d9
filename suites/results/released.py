"""Upgrading runs of schema 1. The roles that they do not store are told from the names of their time."""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from suites.model.measurement import Role
from suites.results.schema import COLUMNS

_OPS = ("embedding", "embedding_bag", "gather")
_STUDIES = ("gradient_penalty", "index_width", "label_smoothing", "max_norm")
_IMPLEMENTATIONS = {  # name: origin, sum order in the three ops, usage there
    "torch": ("stock", "unstated", "{stock}(...)"),
    "torch-clone": ("stock", "unstated", ""),
    "torch-deterministic": ("stock", "unstated", "torch.use_deterministic_algorithms(True)"),
    "torch-index-add": ("stock", "atomic", "weight.index_select(0, indices)"),
    "torch-sparse": ("stock", "unstated", "{stock}(..., {sparse}=True)"),
    "torch-compile": ("peer", "unstated", "torch.compile(model)"),
    "fbgemm": ("peer", "unstated", "DenseTableBatchedEmbeddingBagsCodegen(...)"),
    "liger": ("peer", "unstated", "LigerEmbedding(...)"),
    "embedlab": ("ours", "fixed", "embedlab.{op}(...)"),
    "embedlab-index-add": ("ours", "atomic", 'embedlab.{op}(..., algorithm="index_add")'),
    "embedlab-out-of-place": ("ours", "fixed", ""),
    "embedlab-sparse": ("ours", "fixed", "embedlab.{op}(..., {sparse}=True)"),
}
ROLES = ("suite_kind", "origin", "sparse_gradient", "sum_order", "usage", "family", "fused_update")
ADDED = (*ROLES, "workload_source", "ragged", "tables", "calls", "processes")
_NEW_IN_2 = ("family", "fused_update", "processes")
NEEDED = ("origin", "command", "workload", "time_median_s")  # besides the columns that every run has


@cache
def role(suite: str, impl: str) -> Role:
    origin, order, usage = _IMPLEMENTATIONS.get(impl, ("plugin", "unstated", ""))
    if suite not in _OPS:
        order, usage = "unstated" if order == "fixed" else order, ""
    stock = "torch.gather" if suite == "gather" else f"torch.nn.functional.{suite}"
    code = (
        usage.format(op=suite, stock=stock, sparse="sparse_grad" if suite == "gather" else "sparse") or None
    )
    kind, fused = "study" if suite in _STUDIES else "op", (suite, impl) == ("training_step", "fbgemm")
    return Role(
        impl, kind, origin, impl.endswith("-sparse"), order, code, impl.removesuffix("-sparse"), fused
    )


def upgrade(table: pa.Table) -> pa.Table:
    """In rows of schema 1, fill in those of ADDED that `table` has as columns. It must then have NEEDED."""
    added = [name for name in ADDED if name in table.column_names]
    old = pc.equal(table["schema_version"], 1)
    if not (added and pc.any(old).as_py()):
        return table
    # Schema 1 gained its first roles without a new number. A file that has them means its nulls.
    for name in added if table["origin"].null_count else set(added) & set(_NEW_IN_2):
        filled = pc.if_else(old, pc.coalesce(table[name], _column(table, name)), table[name])
        table = table.set_column(table.column_names.index(name), name, filled)
    return table


def _column(table: pa.Table, name: str) -> pa.Array:
    if name in ROLES:
        pairs = zip(table["suite"].to_pylist(), table["impl"].to_pylist(), strict=True)
        return pa.array([getattr(role(suite, impl), name) for suite, impl in pairs], COLUMNS[name])
    if name == "workload_source":
        commands, flags = table["command"].fill_null(""), ("trace", "rows|dim|lookups|bag-size|zipf")
        trace, shape = (pc.match_substring_regex(commands, rf" '?--({flag})\b") for flag in flags)
        return pc.if_else(trace, "trace", pc.if_else(shape, "shape", "preset"))
    if name == "ragged":
        return pc.match_substring_regex(table["workload"], "^(small|recsys(-large)?-ragged)$")
    if name == "processes":
        return pc.if_else(pc.is_valid(table["time_median_s"]), 1, None)
    return pa.repeat(1, table.num_rows)
