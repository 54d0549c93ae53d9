// aggregate: each receiver's sum, mean, maximum or minimum of its senders' rows.
#pragma once

#include <c10/util/Exception.h>

#include <optional>
#include <string_view>

#include "torch/ops/arguments.h"

namespace embedlab {

// As (edges, heads). A head is one step along x's second axis or, in a matrix, an equal part of a row.
inline Tensor check_edge_weights(const Tensor& weights, const Tensor& x, const c10::SymInt& edges) {
  TORCH_CHECK(weights.scalar_type() == x.scalar_type(), "aggregate(): weights must have x's dtype, ",
              x.scalar_type(), ", but have ", weights.scalar_type());
  const c10::SymInt heads = weights.dim() > 1 ? weights.sym_size(1) : 1;
  bool fits = weights.dim() > 0 && same_shape({weights.sym_size(0)}, {edges}) && heads > 0;
  for (int64_t axis = 2; axis < weights.dim(); ++axis) fits = fits && weights.sym_size(axis) == 1;
  if (fits && heads != 1)
    fits = x.dim() == 2 ? x.sym_size(1) % heads == 0 : x.dim() > 2 && x.sym_size(1) == heads;
  TORCH_CHECK_VALUE(fits, "aggregate(): weights must have shape (edges,) or (edges, heads), but have ",
                    weights.sym_sizes(), " for ", edges, " edges and x of shape ", x.sym_sizes());
  return weights.reshape_symint({edges, heads});
}

inline Tensor aggregate(const Tensor& x, const Tensor& senders, const Tensor& receivers,
                        const OptionalTensor& given_weights, std::string_view reduce,
                        std::optional<c10::SymInt> given_rows) {
  const bool sums = reduce == "sum" || reduce == "mean";
  TORCH_CHECK_VALUE(sums || reduce == "amax" || reduce == "amin",
                    "aggregate(): reduce must be 'sum', 'mean', 'amax' or 'amin', not '", reduce, "'");
  TORCH_CHECK_NOT_IMPLEMENTED(is_floating(x), "embedlab.aggregate takes real floating-point values, not ",
                              x.scalar_type());
  TORCH_CHECK_VALUE(x.dim() > 0, "aggregate(): x must have a row for each sender, but has no dimensions");
  TORCH_CHECK_VALUE(senders.dim() == 1 && same_shape(senders.sym_sizes(), receivers.sym_sizes()),
                    "aggregate(): senders and receivers must be vectors of one length, but have shapes ",
                    senders.sym_sizes(), " and ", receivers.sym_sizes());
  check_index_dtype(senders, "senders");
  check_index_dtype(receivers, "receivers");
  const c10::SymInt rows = given_rows.value_or(x.sym_size(0));
  TORCH_CHECK_VALUE(rows.sym_ge(0).expect_true(__FILE__, __LINE__), "aggregate(): rows is negative: ", rows);
  OptionalTensor weights;
  if (present(given_weights)) weights = check_edge_weights(*given_weights, x, senders.sym_size(0));

  if (!sums)
    return op::max_edges(x, weights, senders, receivers, rows, reduce == "amin" ? kLeast : kGreatest);
  return op::sum_edges(x, weights, senders, receivers, {}, {}, {}, rows, reduce == "mean" ? kMean : 0);
}

}  // namespace embedlab
