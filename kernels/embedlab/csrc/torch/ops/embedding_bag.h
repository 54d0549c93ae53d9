// embedding_bag, and the bags of an EmbeddingBagCollection.
#pragma once

#include <c10/util/Exception.h>

#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "torch/lookups.h"
#include "torch/ops/embedding.h"

namespace embedlab {

enum Mode : int64_t { kSumMode, kMeanMode, kMaxMode, kNoMode };  // stock's numbers

inline Mode mode_named(std::string_view name) {
  return name == "sum" ? kSumMode : name == "mean" ? kMeanMode : name == "max" ? kMaxMode : kNoMode;
}

inline void check_sample_weights(const OptionalTensor& weights, const Tensor& input, const Tensor& table,
                                 int64_t mode) {
  if (!present(weights)) return;
  EMBEDLAB_REQUIRE(ValueError, same_shape(weights->sym_sizes(), input.sym_sizes()),
                   "embedding_bag: If per_sample_weights (", weights->sym_sizes(),
                   ") is not None, then it must have the same shape as the input (", input.sym_sizes(), ")");
  EMBEDLAB_REQUIRE(NotImplementedError, mode == kSumMode,
                   "per_sample_weights is only supported for mode='sum'");
  const bool same_device = weights->device() == table.device() || table.is_meta();
  EMBEDLAB_REQUIRE(Error, weights->scalar_type() == table.scalar_type() && same_device,
                   "Expected per_sample_weights to have the same type as weight, ", table.toString(),
                   ", but got ", weights->toString());
}

// A checked call. `table` is the weight or, in a backward, the upstream gradient.
struct BagCall {
  Tensor input;
  OptionalTensor offsets;
  int64_t flags;

  BagCall(const Tensor& table, const Tensor& given, const OptionalTensor& starts, int64_t mode,
          const OptionalTensor& weights, bool last_offset, int64_t options)
      : input(given), offsets(starts), flags(options | kBags | (mode == kMeanMode ? kMean : 0)) {
    EMBEDLAB_REQUIRE(ValueError, mode >= 0 && mode < kNoMode, "mode has to be one of sum, mean or max");
    EMBEDLAB_REQUIRE(ValueError, mode != kMaxMode || !(flags & (kFrequency | kGradFrequency)),
                     "max mode does not support scaling the gradient by the frequency (scale_grad_by_freq)");
    EMBEDLAB_REQUIRE(ValueError, mode != kMaxMode || !(flags & kSparse),
                     "max mode does not support sparse weights");
    EMBEDLAB_REQUIRE(ValueError, table.dim() == 2,
                     "weight has to be a 2D Tensor, but got Tensor of dimension ", table.dim());
    EMBEDLAB_REQUIRE(ValueError, input.dim() == 1 || input.dim() == 2,
                     "input has to be 1D or 2D Tensor, but got Tensor of dimension ", input.dim());
    check_sample_weights(weights, input, table, mode);
    if (input.dim() == 2) {
      EMBEDLAB_REQUIRE(ValueError, !present(offsets),
                       "if input is 2D, then offsets has to be None, as each row of input is one bag");
      return;
    }
    EMBEDLAB_REQUIRE(ValueError, present(offsets) && offsets->dim() == 1, "offsets has to be a 1D Tensor");
    if (last_offset) flags |= kLastOffset;
    // One of the two may be of a narrow integer type. Our kernels take int32 beside int64, and stock's do
    // not.
    const at::ScalarType dtype = c10::promoteTypes(input.scalar_type(), offsets->scalar_type());
    const bool narrow = !is_index_type(input.scalar_type()) || !is_index_type(offsets->scalar_type());
    if (input.scalar_type() != offsets->scalar_type() && is_index_type(dtype) &&
        (narrow || flags & kStockBags)) {
      input = input.to(dtype);
      offsets = offsets->to(dtype);
    }
  }
};

inline Tensor embedding_bag(const Tensor& weight, const Tensor& input, const OptionalTensor& offsets,
                            const OptionalTensor& weights, bool last_offset, std::string_view mode_name,
                            std::optional<int64_t> padding_idx, std::optional<double> max_norm,
                            std::optional<double> norm_type, bool by_frequency, bool inplace, int64_t flags) {
  const Mode mode = mode_named(mode_name);
  if (by_frequency) flags |= kGradFrequency;
  const BagCall bags(weight, input, offsets, mode, weights, last_offset, flags);
  const int64_t padding = padding_row(padding_idx, weight);
  const auto clip = limit_norms(weight, bags.input, bags.offsets, max_norm, norm_type, inplace, bags.flags);
  if (mode != kMaxMode) return op::pool(weight, weights, bags.input, bags.offsets, clip, padding, bags.flags);
  return std::get<0>(op::pool_max(weight, bags.input, bags.offsets, clip, padding, bags.flags));
}

// A collection's bags as ordinary ones of its stacked table, sample after sample: indices, offsets and
// weights.
inline std::tuple<Tensor, Tensor, OptionalTensor> stack_bags(const Tensor& weight, const Tensor& starts,
                                                             const Tensor& indices, const Tensor& offsets,
                                                             const OptionalTensor& weights,
                                                             std::string_view mode) {
  TORCH_CHECK_VALUE(indices.dim() == 1 && offsets.dim() == 1, "indices and offsets must be 1-D, not ",
                    indices.dim(), "-D and ", offsets.dim(), "-D");
  const c10::SymInt tables = starts.sym_size(0) - 1, bags = offsets.sym_size(0) - 1;
  TORCH_CHECK_VALUE(bags >= 0 && bags % tables == 0,
                    "offsets must hold tables x batch + 1 values, but there are ", bags + 1, " for ", tables,
                    " tables");
  check_sample_weights(weights, indices, weight, mode_named(mode));
  const int64_t rows = weight.sym_size(0).guard_int(__FILE__, __LINE__);
  const auto [stacked, bounds, sources] =
      op::interleave(starts, indices, offsets, rows, present(weights) ? kSources : 0);
  return {stacked, bounds, present(weights) ? op::gather(*weights, 0, sources, 0) : OptionalTensor()};
}

// The bag of each index and the size of each bag, as stock's forward on this device gives them. A sum's sizes
// are zero, since no backward reads them.
inline std::pair<Tensor, Tensor> describe_bags(const Tensor& weight, const BagCall& given, int64_t mode,
                                               const OptionalTensor& weights, int64_t padding) {
  Call call(weight, Call::Op::embedding_bag);
  const Lookups lookups(call, given.input, given.offsets, weight.size(0), padding, given.flags);
  const Bags& bags = lookups.bags;
  // Stock's plain CPU sums leave the bags to the backward, which misreads offsets that do not span the input.
  const bool deferred =
      weight.is_cpu() && mode == kSumMode && padding < 0 && weight.scalar_type() != at::kDouble &&
      weight.stride(1) == 1 && (!present(weights) || weights->stride(0) == 1) &&
      (bags.count == bags.offset_count || bags.offsets[bags.count] == lookups.entries.count);
  const at::ScalarType dtype = given.offsets->scalar_type();
  Tensor bag_of = call.empty({deferred ? 0 : lookups.entries.count}, dtype);
  Tensor sizes = call.empty({bags.offset_count}, dtype);
  const bool wide = dtype == at::kLong;
  if (bags.offset_count > 0) {
    call->describe_bags(call, lookups.entries, bags,
                        {{bag_of.data_ptr(), wide}, {sizes.data_ptr(), wide}, mode != kSumMode});
  }
  if (weight.is_cpu() && bags.count < bags.offset_count) sizes.resize_({bags.count});
  return {std::move(bag_of), std::move(sizes)};
}

// The last three results are for stock's backward, which may follow a disable(). Without `ForBackward`, only
// a max bag's winners are given, since they cost no launch.
template <bool ForBackward>
Outcome<std::tuple<Tensor, Tensor, Tensor, Tensor>> stock_embedding_bag(
    const Tensor& weight, const Tensor& indices, const Tensor& offsets, bool, int64_t mode, bool,
    const OptionalTensor& weights, bool last_offset, int64_t padding_idx) {
  const BagCall bags(weight, indices, offsets, mode, weights, last_offset, kStockBags);
  // Stock's CUDA kernel takes indices without a bag. Its CPU kernel crashes on them, so there we raise.
  if (offsets.numel() == last_offset && !weight.is_cpu()) return Reason::empty;
  const int64_t padding = stock_padding_row(padding_idx, weight.size(0));
  const at::ScalarType dtype = bags.offsets->scalar_type();
  const auto nothing = [&] { return Call(weight, Call::Op::embedding_bag).empty({0}, dtype); };
  Tensor out, winners;
  if (mode == kMaxMode) {
    std::tie(out, winners) =
        primitive::pool_max(weight, bags.input, bags.offsets, {}, padding, bags.flags | kArgmax);
    if (weight.is_cpu()) winners.clamp_min_(0);
    winners = winners.to(dtype);
  } else {
    out = primitive::pool(weight, weights, bags.input, bags.offsets, {}, padding, bags.flags);
    winners = nothing();
  }
  if (!ForBackward) return std::tuple(out, nothing(), nothing(), winners);
  const auto [bag_of, sizes] = describe_bags(weight, bags, mode, weights, padding);
  return std::tuple(out, bag_of, sizes, mode != kMaxMode && weight.is_cpu() ? sizes.clone() : winners);
}

// Stock's forward may have come before, so this relies only on what that returns too. It is not told of
// include_last_offset, but the gradient has a row for each bag.
inline Outcome<> stock_bag_backward(const Tensor& grad, const Tensor& indices, const Tensor& offsets,
                                    const Tensor&, const Tensor& sizes, const Tensor& winners,
                                    c10::SymInt rows, bool by_frequency, int64_t mode, bool sparse,
                                    const OptionalTensor& weights, int64_t padding_idx) {
  const int64_t flags = kStockBags | (by_frequency ? kFrequency : 0) | (sparse ? kSparse : 0);
  const BagCall bags(grad, indices, offsets, mode, weights, offsets.numel() > grad.size(0), flags);
  const int64_t padding = stock_padding_row(padding_idx, rows.expect_int());
  if (mode != kMaxMode)
    return primitive::spread(grad, weights, bags.input, bags.offsets, rows, padding, bags.flags);
  if (winners.sizes() != grad.sizes() || sizes.dim() != 1 || sizes.size(0) < grad.size(0))
    return Reason::refused;
  const Tensor is_empty = sizes.narrow(0, 0, grad.size(0)).eq(0).unsqueeze(1);
  return primitive::scatter(grad, 0, winners.masked_fill(is_empty, -1), {rows, grad.size(1)}, kSkipEmpty);
}

inline Outcome<> stock_sample_weights_backward(const Tensor& grad, const Tensor& weight,
                                               const Tensor& indices, const Tensor& offsets, const Tensor&,
                                               int64_t mode, int64_t padding_idx) {
  if (mode != kSumMode) return Reason::refused;
  const BagCall bags(weight, indices, offsets, mode, {}, offsets.numel() > grad.size(0), kStockBags);
  const int64_t padding = stock_padding_row(padding_idx, weight.size(0));
  return primitive::dot(weight, grad, bags.input, bags.offsets, {}, padding, bags.flags);
}

}  // namespace embedlab
