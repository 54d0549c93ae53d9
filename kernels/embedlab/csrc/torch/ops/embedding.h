// embedding, and the padding row and max_norm that bags share with it.
#pragma once

#include <c10/util/Exception.h>

#include <optional>

#include "torch/ops/arguments.h"

namespace embedlab {

// Counted from 0, or -1 for none.
inline int64_t padding_row(std::optional<int64_t> given, const Tensor& weight) {
  if (!given) return -1;
  const c10::SymInt rows = weight.sym_size(0);
  TORCH_CHECK(*given >= -rows && *given < rows, "padding_idx must be within the number of embeddings, ",
              -rows, " through ", rows - 1, ", but got ", *given);
  return *given < 0 ? (rows + *given).guard_int(__FILE__, __LINE__) : *given;
}

// Stock's kernels ignore a padding row that the table does not have.
inline int64_t stock_padding_row(int64_t given, int64_t rows) {
  return given >= 0 && given < rows ? given : -1;
}

// Rescales the table, or else returns the factor that each lookup applies to its row.
inline OptionalTensor limit_norms(const Tensor& weight, const Tensor& input, const OptionalTensor& offsets,
                                  std::optional<double> max_norm, std::optional<double> norm_type,
                                  bool inplace, int64_t flags) {
  if (!max_norm) return std::nullopt;
  TORCH_CHECK_TYPE(norm_type.has_value(), "argument 'norm_type' must be float, not None");
  if (!inplace) return op::clip_factors(weight.detach(), input, *max_norm, *norm_type, flags);
  op::renorm_(weight.detach(), input, offsets, *max_norm, *norm_type, flags);
  return std::nullopt;
}

inline Tensor embedding(const Tensor& weight, const Tensor& input, std::optional<int64_t> padding_idx,
                        std::optional<double> max_norm, std::optional<double> norm_type, bool by_frequency,
                        bool inplace, int64_t flags) {
  check_table(weight);
  flags |= kReadPadding | (by_frequency ? kGradFrequency : 0);
  const int64_t padding = padding_row(padding_idx, weight);
  const OptionalTensor clip = limit_norms(weight, input, {}, max_norm, norm_type, inplace, flags);
  return op::pool(weight, {}, input, {}, clip, padding, flags);
}

inline Outcome<> stock_embedding(const Tensor& weight, const Tensor& indices, c10::SymInt, bool, bool) {
  if (weight.numel() == 0) return Reason::empty;
  return primitive::pool(weight, {}, indices, {}, {}, -1, 0);
}

inline Outcome<> stock_embedding_backward(const Tensor& grad, const Tensor& indices, c10::SymInt rows,
                                          c10::SymInt padding_idx, bool by_frequency) {
  if (!can_sum(grad)) return Reason::dtype;
  const int64_t padding = stock_padding_row(padding_idx.expect_int(), rows.expect_int());
  return primitive::spread(grad, {}, indices, {}, rows, padding, by_frequency ? kFrequency : 0);
}

inline Outcome<> stock_embedding_renorm(const Tensor& weight, const Tensor& indices, double max_norm,
                                        double p) {
  if (!is_floating(weight)) return Reason::dtype;
  if (may_overlap_itself(weight)) return Reason::overlap;
  check_index_dtype(indices, "indices");
  // Stock wraps these, and leaves it to the lookup that follows to refuse them.
  if (indices.is_cpu() && lowest_index(indices) < 0) return Reason::negative;
  primitive::renorm_(weight, indices, {}, max_norm, p, 0);
  return weight;
}

}  // namespace embedlab
