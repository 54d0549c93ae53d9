// scatter_add, and index_add, which is a scatter_add of whole slices.
#pragma once

#include <ATen/WrapDimUtils.h>
#include <ATen/ops/index_add.h>

#include <utility>

#include "torch/ops/arguments.h"

namespace embedlab {

// A checked call. `terms` has the shape of `index`.
struct Addition {
  Tensor terms;
  int64_t dim;
  Tensor index;
  double alpha = 1;
  int64_t flags = 0;
};

inline void check_source(const char* op, const Tensor& input, const Tensor& source) {
  EMBEDLAB_REQUIRE(Error, source.scalar_type() == input.scalar_type(), op, "(): input (", input.scalar_type(),
                   ") and source (", source.scalar_type(), ") must have the same scalar type");
}

inline void check_summable(const char* op, const Tensor& input) {
  EMBEDLAB_REQUIRE(NotImplementedError, can_sum(input), "embedlab.", op, " adds floating-point values, not ",
                   input.scalar_type(), ". Use torch.", op, ": an integer sum is the same in any order.");
}

inline Addition check_scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src) {
  dim = at::maybe_wrap_dim(dim, input.dim());
  check_source("scatter_add", input, src);
  if (index.dim() == src.dim() && index.sym_sizes() == src.sym_sizes()) return {src, dim, index};
  // Stock checks neither the dtype nor the shape of an empty index.
  if (index.sym_numel() == 0)
    return {src.flatten().slice(0, 0, 0).view_symint(index.sym_sizes()), dim, index};
  Tensor terms = src.dim() ? src : src.unsqueeze(0);
  const Tensor wanted = index.dim() ? index : index.unsqueeze(0);
  EMBEDLAB_REQUIRE(Error, wanted.dim() == terms.dim(),
                   "Index tensor must have the same number of dimensions as src tensor");
  for (int64_t axis = 0; axis < terms.dim(); ++axis) {
    EMBEDLAB_REQUIRE(Error, wanted.sym_size(axis) <= terms.sym_size(axis), "Expected index ",
                     index.sym_sizes(), " to be no larger than src ", src.sym_sizes());
    terms = terms.narrow_symint(axis, 0, wanted.sym_size(axis));
  }
  return {index.dim() ? terms : terms.squeeze(0), dim, index};
}

inline Addition check_index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                                const at::Scalar& alpha) {
  dim = at::maybe_wrap_dim(dim, input.dim());
  const Tensor positions = repeated(index, input, dim);
  check_source("index_add", input, source);
  EMBEDLAB_REQUIRE(Error, same_shape(source.sym_sizes(), positions.sym_sizes()),
                   "index_add(): source tensor shape must match self tensor shape, excluding the specified "
                   "dimension, where the Number of indices should be equal to source.size(dim). Got input ",
                   input.sym_sizes(), ", index ", index.sym_sizes(), " and source ", source.sym_sizes());
  // These raise, as stock does, if alpha overflows the dtype.
  if (input.scalar_type() == at::kComplexFloat) alpha.toComplexFloat();
  if (input.scalar_type() == at::kComplexHalf) alpha.toComplexHalf();
  if (!alpha.isComplex() || alpha.toComplexDouble().imag() == 0)
    return {source, dim, positions, alpha.toDouble(), kSlices};
  EMBEDLAB_REQUIRE(Error, input.is_complex(), "index_add(): alpha is ", alpha, ", but input is not complex");
  return {source.mul(alpha), dim, positions, 1, kSlices};
}

inline Tensor add(const char* name, const Tensor& input, const Addition& call, const OptionalTensor& out) {
  check_summable(name, input);
  const auto& [terms, dim, index, alpha, flags] = call;
  if (!present(out) || !out->is_same(input) || !are_plain(input, terms, index))
    return into_out(op::add_at(input, terms, dim, index, alpha, flags), out);
  op::add_at_(input, terms, dim, index, alpha, flags);
  return input;
}

inline Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                          const OptionalTensor& out) {
  return add("scatter_add", input, check_scatter_add(input, dim, index, src), out);
}

inline Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                        const at::Scalar& alpha, const OptionalTensor& out) {
  return add("index_add", input, check_index_add(input, dim, index, source, alpha), out);
}

// `check` gives the call, once it is known to be one of ours. write(call, in_place) makes it, and gives its
// result.
inline Outcome<> stock_write(const Tensor& input, const Tensor& index, const Tensor& source,
                             const Tensor& out, auto&& check, auto&& write) {
  if (input.numel() == 0 || index.numel() == 0) return Reason::empty;
  const bool in_place = out.is_same(input);
  if (in_place && (may_overlap_itself(input) || may_overlap(input, source) || may_overlap(input, index)))
    return Reason::overlap;
  Tensor result = write(check(), in_place);
  return in_place ? Outcome<>(input) : into_stock_out(std::move(result), out, input, index, source);
}

inline Tensor add_to(const Tensor& input, const Addition& call, bool in_place) {
  if (!in_place) return primitive::add_at(input, call.terms, call.dim, call.index, call.alpha, call.flags);
  primitive::add_into(input, call.terms, call.dim, call.index, call.alpha, call.flags);
  return input;
}

inline Outcome<> stock_add(const Tensor& input, const Tensor& index, const Tensor& source, const Tensor& out,
                           auto&& check) {
  if (!can_sum(input)) return Reason::dtype;
  return stock_write(input, index, source, out, check,
                     [&](const Addition& call, bool in_place) { return add_to(input, call, in_place); });
}

inline Outcome<> stock_scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                                   const Tensor& out) {
  return stock_add(input, index, src, out, [&] { return check_scatter_add(input, dim, index, src); });
}

inline Outcome<> stock_index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                                 const at::Scalar& alpha, const Tensor& out) {
  if (input.dim() == 0) return Reason::scalar;
  const auto check = [&] { return check_index_add(input, dim, index, source, alpha); };
  return with_stock_error([&] { return stock_add(input, index, source, out, check); },
                          [&] { at::index_add(input, dim, index, source, alpha); });
}

}  // namespace embedlab
