// scatter_reduce, index_reduce, and the assignments scatter and index_copy, which only enable() serves.
#pragma once

#include <ATen/core/DimVector.h>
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

// The sum stays in its accumulation dtype until it has been divided.
inline void average_into(const Tensor& base, Addition call, bool include_self) {
  const at::ScalarType dtype = c10::promoteTypes(base.scalar_type(), at::kFloat);
  const Tensor wide = base.to(dtype, false, /*copy=*/true);
  call.terms = call.terms.to(dtype);
  sum_into(wide, call, include_self);

  // An index that repeats along an axis is counted once.
  Tensor sums = wide.dim() ? wide : wide.view({1}),
         index = call.index.dim() ? call.index : call.index.view({1});
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (axis == call.dim) continue;
    sums = sums.narrow(axis, 0, index.size(axis));
    if (index.stride(axis) == 0) index = index.narrow(axis, 0, 1);
  }
  at::DimVector shape(index.sizes());
  shape[call.dim] = sums.size(call.dim);
  const Tensor ones = index.new_ones({}, c10::toRealValueType(dtype)).expand(index.sizes());
  const Tensor counts = primitive::scatter(ones, call.dim, index, c10::fromIntArrayRefSlow(shape), 0);
  include_self ? counts.add_(1) : counts.clamp_min_(1);
  sums.is_complex() ? at::view_as_real(sums).div_(counts.unsqueeze(-1)) : sums.div_(counts);
  base.copy_(wide);
}

// `check` gives the call, once it is known to be one of ours.
inline Outcome<> stock_reduce(const Tensor& input, const Tensor& index, const Tensor& source, Reduce reduce,
                              bool include_self, const Tensor& out, auto&& check) {
  if (reduce == Reduce::product) return Reason::product;
  if (reduce == Reduce::unknown) return Reason::refused;
  if (reduce != Reduce::assign && !can_sum(input)) return Reason::dtype;
  return stock_write(input, index, source, out, check, [&](const Tensor& base, const Addition& call) {
    if (reduce == Reduce::sum) return sum_into(base, call, include_self);
    if (reduce == Reduce::mean) return average_into(base, call, include_self);
    const Choice choice = reduce == Reduce::assign ? Choice::last
                          : reduce == Reduce::amax ? Choice::greatest
                                                   : Choice::least;
    primitive::choose_into(base, call.terms, call.dim, call.index, choice, include_self, call.flags);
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
