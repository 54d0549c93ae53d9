// Stock's embedding and embedding_bag ops, in terms of our primitives.
#pragma once

#include <ATen/core/ivalue.h>

#include <tuple>
#include <utility>

#include "torch/folded.h"
#include "torch/lookups.h"
#include "torch/outcome.h"
#include "torch/primitives.h"

namespace embedlab::stock {

enum Mode : int64_t { kSumMode, kMeanMode, kMaxMode };

// Stock ignores a padding row that the table does not have.
inline int64_t padding_of(const c10::IValue& given, int64_t rows) {
  const int64_t row = given.toInt();
  return row >= 0 && row < rows ? row : -1;
}

inline Outcome embedding(Arguments args) {
  const Tensor &weight = args[0].toTensor(), &indices = args[1].toTensor();
  if (weight.dim() != 2 || !can_index(indices, weight)) return Reason::unusual;
  if (weight.numel() == 0) return Reason::empty;
  return primitive::pool(weight, {}, indices, {}, {}, -1, 0);
}

inline Outcome embedding_backward(Arguments args) {
  const Tensor &grad = args[0].toTensor(), &indices = args[1].toTensor();
  const int64_t rows = args[2].toInt();
  if (!can_index(indices, grad) || grad.dim() != indices.dim() + 1 ||
      grad.sizes().slice(0, indices.dim()) != indices.sizes() || rows < 0)
    return Reason::unusual;
  if (!can_sum(grad)) return Reason::dtype;
  return primitive::spread(grad, {}, indices, {}, rows, padding_of(args[3], rows),
                           args[4].toBool() ? kFrequency : 0);
}

inline Outcome embedding_renorm(Arguments args) {
  const Tensor &weight = args[0].toTensor(), &indices = args[1].toTensor();
  if (weight.dim() != 2 || !can_index(indices, weight)) return Reason::unusual;
  if (!is_floating(weight)) return Reason::dtype;
  if (may_overlap_itself(weight)) return Reason::overlap;
  // Stock wraps these, and leaves it to the lookup that follows to refuse them.
  if (indices.is_cpu() && lowest_index(indices) < 0) return Reason::negative;
  primitive::renorm_(weight, indices, {}, args[2].toDouble(), args[3].toDouble(), 0);
  return weight;
}

// A bag op's indices and offsets, promoted to one dtype as stock promotes them.
struct BagLayout {
  Tensor indices, offsets;
  bool valid;

  BagLayout(const c10::IValue& given_indices, const c10::IValue& given_offsets, const Tensor& values)
      : indices(given_indices.toTensor()), offsets(given_offsets.toTensor()) {
    const at::ScalarType dtype = c10::promoteTypes(indices.scalar_type(), offsets.scalar_type());
    valid = is_index_type(dtype) && indices.dim() == 1 && offsets.dim() == 1 && values.dim() == 2 &&
            is_floating(values) && indices.device() == values.device() && offsets.device() == values.device();
    if (!valid || indices.scalar_type() == offsets.scalar_type()) return;
    indices = indices.to(dtype);
    offsets = offsets.to(dtype);
  }

  bool takes(int64_t mode, const OptionalTensor& weights, const Tensor& values) const {
    if (!valid || mode < kSumMode || mode > kMaxMode) return false;
    return !present(weights) ||
           (mode == kSumMode && alike(*weights, values) && weights->sizes() == indices.sizes());
  }

  // The backward ops are not told of include_last_offset, but the gradient has a row for each bag.
  bool matches(const Tensor& grad) const {
    return valid && (offsets.numel() == grad.size(0) || offsets.numel() == grad.size(0) + 1);
  }
  int64_t flags_for(const Tensor& grad) const {
    return kBags | kStockBags | (offsets.numel() > grad.size(0) ? kLastOffset : 0);
  }
};

// The bag of each index and the size of each bag, as stock's forward on this device gives them. A sum's sizes
// are zero, since no backward reads them.
inline std::pair<Tensor, Tensor> describe_bags(const Tensor& weight, const BagLayout& layout, int64_t mode,
                                               const OptionalTensor& weights, int64_t padding,
                                               int64_t flags) {
  Call call(weight, Call::Op::embedding_bag);
  const Lookups lookups(call, layout.indices, layout.offsets, weight.size(0), padding, flags);
  const Bags& bags = lookups.bags;
  // Stock's plain CPU sums leave the bags to the backward, which misreads offsets that do not span the input.
  const bool deferred =
      weight.is_cpu() && mode == kSumMode && padding < 0 && weight.scalar_type() != at::kDouble &&
      weight.stride(1) == 1 && (!present(weights) || weights->stride(0) == 1) &&
      (bags.count == bags.offset_count || bags.offsets[bags.count] == lookups.entries.count);
  const at::ScalarType dtype = layout.offsets.scalar_type();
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
Outcome embedding_bag(Arguments args) {
  const Tensor& weight = args[0].toTensor();
  const BagLayout layout(args[1], args[2], weight);
  const Tensor &indices = layout.indices, &offsets = layout.offsets;
  const int64_t mode = args[4].toInt();
  const OptionalTensor weights = args[6].toOptional<Tensor>();
  if (!layout.takes(mode, weights, weight)) return Reason::unusual;
  const bool last_offset = args[7].toBool();
  // Stock's CUDA kernel takes indices without a bag. Its CPU kernel crashes on them, so there we raise.
  if (offsets.numel() == last_offset && !weight.is_cpu()) return Reason::empty;
  const int64_t padding = padding_of(args[8], weight.size(0));
  const int64_t flags =
      kBags | kStockBags | (last_offset ? kLastOffset : 0) | (mode == kMeanMode ? kMean : 0);

  const auto nothing = [&] {
    return Call(weight, Call::Op::embedding_bag).empty({0}, offsets.scalar_type());
  };
  Tensor out, winners;
  if (mode == kMaxMode) {
    std::tie(out, winners) = primitive::pool_max(weight, indices, offsets, {}, padding, flags | kArgmax);
    if (weight.is_cpu()) winners.clamp_min_(0);
    winners = winners.to(offsets.scalar_type());
  } else {
    out = primitive::pool(weight, weights, indices, offsets, {}, padding, flags);
    winners = nothing();
  }
  if (!ForBackward) return {out, nothing(), nothing(), winners};

  const auto [bag_of, sizes] = describe_bags(weight, layout, mode, weights, padding, flags);
  return {out, bag_of, sizes, mode != kMaxMode && weight.is_cpu() ? sizes.clone() : winners};
}

// Stock's forward may have come before, so this relies only on what that returns too.
inline Outcome embedding_bag_backward(Arguments args) {
  const Tensor& grad = args[0].toTensor();
  const BagLayout layout(args[1], args[2], grad);
  const int64_t rows = args[6].toInt(), mode = args[8].toInt();
  const bool by_frequency = args[7].toBool(), sparse = args[9].toBool();
  const OptionalTensor weights = args[10].toOptional<Tensor>();
  if (!layout.takes(mode, weights, grad) || !layout.matches(grad) || rows < 0) return Reason::unusual;
  if (mode != kMaxMode) {
    const int64_t flags = layout.flags_for(grad) | (mode == kMeanMode ? kMean : 0) |
                          (by_frequency ? kFrequency : 0) | (sparse ? kSparse : 0);
    return primitive::spread(grad, weights, layout.indices, layout.offsets, rows, padding_of(args[11], rows),
                             flags);
  }
  const Tensor &sizes = args[4].toTensor(), &winners = args[5].toTensor();
  if (by_frequency || sparse || winners.sizes() != grad.sizes() || sizes.dim() != 1 ||
      sizes.size(0) < grad.size(0))
    return Reason::unusual;
  const Tensor is_empty = sizes.narrow(0, 0, grad.size(0)).eq(0).unsqueeze(1);
  return primitive::scatter(grad, 0, winners.masked_fill(is_empty, -1), {rows, grad.size(1)}, kSkipEmpty);
}

inline Outcome sample_weights_backward(Arguments args) {
  const Tensor &grad = args[0].toTensor(), &weight = args[1].toTensor();
  const BagLayout layout(args[2], args[3], grad);
  if (!layout.matches(grad) || args[5].toInt() != kSumMode || !alike(weight, grad) || weight.dim() != 2 ||
      weight.size(1) != grad.size(1))
    return Reason::unusual;
  return primitive::dot(weight, grad, layout.indices, layout.offsets, {}, padding_of(args[6], weight.size(0)),
                        layout.flags_for(grad));
}

}  // namespace embedlab::stock
