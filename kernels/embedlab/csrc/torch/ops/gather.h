// gather, and index_select, which is a gather of whole slices. The primitive checks an elementwise index.
#pragma once

#include <ATen/WrapDimUtils.h>
#include <ATen/ops/index_select.h>
#include <ATen/record_function.h>

#include "torch/ops/arguments.h"

namespace embedlab {

inline Tensor gather(const Tensor& input, int64_t dim, const Tensor& index, const OptionalTensor& out,
                     int64_t flags) {
  // The dispatcher would take a tenth of a small call. A profiler needs it, to see the op.
  if (are_plain(input, index) && !at::hasCallbacks())
    return into_out(primitive::gather(input, dim, index, flags), out);
  return into_out(op::gather(input, dim, index, flags), out);
}

inline Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index, const OptionalTensor& out) {
  dim = at::maybe_wrap_dim(dim, input.dim());
  const Tensor positions = repeated(index, input, dim);
  EMBEDLAB_REQUIRE(Error, input.dim() == 0 || input.sym_size(dim) != 0 || index.sym_numel() == 0,
                   "index_select(): self indexing axis dim should be positive");
  return gather(input, dim, positions, out, kSlices);
}

inline Outcome<> stock_pick(const Tensor& input, int64_t dim, const Tensor& index, int64_t flags,
                            const Tensor& out) {
  if (primitive::gather_copies_source(input, dim, index)) return Reason::layout;
  return into_stock_out(primitive::gather(input, dim, index, flags), out, input, index);
}

inline Outcome<> stock_gather(const Tensor& input, int64_t dim, const Tensor& index, bool,
                              const Tensor& out) {
  if (input.numel() == 0 || index.numel() == 0) return Reason::empty;
  return stock_pick(input, at::maybe_wrap_dim(dim, input.dim()), index, 0, out);
}

inline Outcome<> stock_index_select(const Tensor& input, int64_t dim, const Tensor& index,
                                    const Tensor& out) {
  if (input.numel() == 0 || index.numel() == 0) return Reason::empty;
  if (input.dim() == 0) return Reason::scalar;
  dim = at::maybe_wrap_dim(dim, input.dim());
  return with_stock_error([&] { return stock_pick(input, dim, repeated(index, input, dim), kSlices, out); },
                          [&] { at::index_select(input, dim, index); });
}

}  // namespace embedlab
