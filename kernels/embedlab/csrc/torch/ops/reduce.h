// scatter_reduce, index_reduce, and the assignments scatter and index_copy, which only enable() serves.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/index_copy.h>
#include <ATen/ops/index_reduce.h>
#include <ATen/ops/view_as_real.h>

#include <string_view>

#include "torch/ops/add.h"

namespace embedlab {

enum class Reduce { sum, mean, amax, amin, assign, product, unknown };

inline Reduce reduce_named(std::string_view name) {
  if (name == "sum") return Reduce::sum;
  if (name == "mean") return Reduce::mean;
  if (name == "amax" || name == "max") return Reduce::amax;
  if (name == "amin" || name == "min") return Reduce::amin;
  return name == "prod" ? Reduce::product : Reduce::unknown;
}

inline void sum_into(const Tensor& base, const Addition& call, bool include_self) {
  if (!include_self) {
    const Tensor zeros = base.new_zeros({}).expand(call.index.sizes());
    primitive::choose_into(base, zeros, call.dim, call.index, Choice::last, false, call.flags);
  }
  primitive::add_into(base, call.terms, call.dim, call.index, 1, call.flags);
}

// An index without the axes along which it repeats.
inline Tensor unrepeated(Tensor index, int64_t dim) {
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (axis != dim && index.stride(axis) == 0) index = index.narrow(axis, 0, 1);
  }
  return index;
}

// The sum stays in its accumulation dtype until it has been divided.
inline void average_all(const Tensor& base, Addition call, bool include_self) {
  const at::ScalarType dtype = c10::promoteTypes(base.scalar_type(), at::kFloat);
  const Tensor wide = base.to(dtype, false, /*copy=*/!(call.flags & kDisposable));
  call.terms = call.terms.to(dtype);
  call.flags |= kDisposable;
  sum_into(wide, call, include_self);

  Tensor sums = wide.dim() ? wide : wide.view({1});
  const Tensor whole = call.index.dim() ? call.index : call.index.view({1}),
               index = unrepeated(whole, call.dim);
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (axis != call.dim && whole.size(axis) < sums.size(axis)) sums = sums.narrow(axis, 0, whole.size(axis));
  }
  at::DimVector shape(index.sizes());
  shape[call.dim] = sums.size(call.dim);
  const Tensor ones = index.new_ones({}, c10::toRealValueType(dtype)).expand(index.sizes());
  const Tensor counts = primitive::scatter(ones, call.dim, index, c10::fromIntArrayRefSlow(shape), 0);
  include_self ? counts.add_(1) : counts.clamp_min_(1);
  sums.is_complex() ? at::view_as_real(sums).div_(counts.unsqueeze(-1)) : sums.div_(counts);
  if (!wide.is_same(base)) base.copy_(wide);
}

// Where few elements of a large tensor are named, they are taken out, averaged and put back. Each is averaged
// at the place of its last term.
inline void average_into(const Tensor& base, const Addition& call, bool include_self) {
  constexpr int64_t kFewestElements = 1 << 16, kRowsPerTerm = 4;
  const auto& [terms, dim, index, alpha, flags] = call;
  if (base.numel() < kFewestElements || index.dim() != base.dim() ||
      index.size(dim) * kRowsPerTerm > base.size(dim))
    return average_all(base, call, include_self);
  const Tensor named = primitive::gather(base, dim, index, flags), once = unrepeated(index, dim);
  at::DimVector along(once.dim(), 1), shape(once.sizes());
  along[dim] = once.size(dim), shape[dim] = base.size(dim);
  const Tensor numbers = at::arange(once.size(dim), once.options()).view(along).expand(once.sizes());
  const Tensor last = once.new_empty(shape);
  primitive::choose_into(last, numbers, dim, once, Choice::last, false, kDisposable);
  const Tensor places = primitive::gather(last, dim, once, 0).expand(index.sizes());
  average_all(named, {terms, dim, places, alpha, flags | kDisposable}, include_self);
  primitive::choose_into(base, primitive::gather(named, dim, places, flags), dim, index, Choice::last, false,
                         flags);
}

inline void reduce_into(const Tensor& base, const Addition& call, Reduce reduce, bool include_self) {
  if (reduce == Reduce::sum) return sum_into(base, call, include_self);
  if (reduce == Reduce::mean) return average_into(base, call, include_self);
  const Choice choice = reduce == Reduce::assign ? Choice::last
                        : reduce == Reduce::amax ? Choice::greatest
                                                 : Choice::least;
  primitive::choose_into(base, call.terms, call.dim, call.index, choice, include_self, call.flags);
}

// `check` gives the call, once it is known to be one of ours.
inline Outcome<> stock_reduce(const Tensor& input, const Tensor& index, const Tensor& source, Reduce reduce,
                              bool include_self, const Tensor& out, auto&& check) {
  if (reduce == Reduce::product) return Reason::product;
  if (reduce == Reduce::unknown) return Reason::refused;
  if (reduce != Reduce::assign && !can_sum(input)) return Reason::dtype;
  return stock_write(input, index, source, out, check, [&](Addition call, bool in_place) {
    if (reduce == Reduce::sum && include_self) return add_to(input, call, in_place);
    if (reduce == Reduce::mean && primitive::fuses_row_add(input, call.dim, call.index)) {
      call.flags |= kMean | (include_self ? kIncludeSelf : 0);
      return add_to(input, call, in_place);
    }
    if (!in_place) call.flags |= kDisposable;
    const Tensor base = in_place ? input : primitive::contiguous_copy(input);
    reduce_into(base, call, reduce, include_self);
    return base;
  });
}

inline Outcome<> stock_scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index,
                                      const Tensor& src, std::string_view reduce, bool include_self,
                                      const Tensor& out) {
  return stock_reduce(input, index, src, reduce_named(reduce), include_self, out,
                      [&] { return check_scatter_add(input, dim, index, src); });
}

inline Outcome<> stock_scatter(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                               const Tensor& out) {
  return stock_reduce(input, index, src, Reduce::assign, false, out,
                      [&] { return check_scatter_add(input, dim, index, src); });
}

// scatter's own `reduce` argument, which torch deprecates.
inline Outcome<> stock_scatter_with(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                                    std::string_view reduce, const Tensor& out) {
  if (reduce == "add") return stock_scatter_add(input, dim, index, src, out);
  return reduce == "multiply" ? Reason::product : Reason::refused;
}

inline Outcome<> stock_index_reduce(const Tensor& input, int64_t dim, const Tensor& index,
                                    const Tensor& source, std::string_view reduce, bool include_self,
                                    const Tensor& out) {
  if (input.dim() == 0) return Reason::scalar;
  if (reduce == "sum" || reduce == "max" || reduce == "min") return Reason::refused;  // as stock does
  const auto check = [&] { return check_index_add(input, dim, index, source, 1); };
  return with_stock_error(
      [&] { return stock_reduce(input, index, source, reduce_named(reduce), include_self, out, check); },
      [&] { at::index_reduce(input, dim, index, source, reduce, include_self); });
}

inline Outcome<> stock_index_copy(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                                  const Tensor& out) {
  if (input.dim() == 0) return Reason::scalar;
  if (index.scalar_type() != at::kLong) return Reason::refused;
  const auto check = [&] { return check_index_add(input, dim, index, source, 1); };
  return with_stock_error(
      [&] { return stock_reduce(input, index, source, Reduce::assign, false, out, check); },
      [&] { at::index_copy(input, dim, index, source); });
}

}  // namespace embedlab
