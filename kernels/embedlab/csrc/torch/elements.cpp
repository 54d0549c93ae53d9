// The elementwise gather, its transpose, and the ways to write into existing values, for any rank.
#include <ATen/WrapDimUtils.h>
#include <ATen/core/DimVector.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/SymIntArrayRef.h>
#include <c10/util/Exception.h>
#include <c10/util/accumulate.h>
#include <torch/library.h>

#include <cstring>
#include <utility>

#include "torch/folded.h"
#include "torch/primitives.h"

namespace embedlab::primitive {
namespace {

constexpr size_t kSmallBytes = 1 << 16;  // torch copies this much on one thread too
// An add copies a smaller input whole, which its cache then holds. A larger one is read once, between the
// sums.
constexpr size_t kCachedBytes = 1 << 20;

Call::Op op_of(int64_t flags) {
  return flags & kSlices ? Call::Op::slices : flags & kSubscript ? Call::Op::subscript : Call::Op::gather;
}

void check_index(const Tensor& index, at::IntArrayRef source, int64_t dim) {
  const at::IntArrayRef extents = at_least_1d(index.sizes());
  check_index_dtype(index, "index");
  EMBEDLAB_REQUIRE(Error, extents.size() == source.size(),
                   "Index tensor must have the same number of dimensions as input tensor");
  for (int64_t axis = 0; axis < int64_t(source.size()); ++axis) {
    EMBEDLAB_REQUIRE(Error, axis == dim || extents[axis] <= source[axis], "Size does not match at dimension ",
                     axis, " expected index ", index.sizes(), " to be no larger than self ", source,
                     " apart from dimension ", dim);
  }
}

// As in stock, a finite alpha must fit the dtype. These conversions raise if it does not.
void check_alpha(const at::Scalar& alpha, at::ScalarType dtype) {
  if (dtype == at::kFloat) alpha.toFloat();
  if (dtype == at::kHalf) alpha.toHalf();
  if (dtype == at::kBFloat16) alpha.toBFloat16();
}

Picks picks_of(const Folded& index, at::IntArrayRef extents, int64_t dim, int64_t rows, int64_t flags) {
  return {{index.tensor.const_data_ptr(), index.tensor.scalar_type() == at::kLong},
          c10::multiply_integers(extents.slice(0, dim)),
          extents[dim],
          c10::multiply_integers(extents.slice(dim + 1)),
          index.outer_stride,
          index.along_stride,
          index.inner_stride,
          rows,
          bool(flags & kSkipEmpty)};
}

Tensor gather_folded(Call& call, const Tensor& source, int64_t dim, const Tensor& index, int64_t flags) {
  const at::IntArrayRef extents = at_least_1d(index.sizes());
  const Folded values(source, extents, dim), positions(index, extents, dim);
  Tensor out = call.empty(index.sizes(), source.scalar_type());
  const Picks picks = picks_of(positions, extents, dim, at_least_1d(source.sizes())[dim], flags);
  call->gather(call, values.cube(), picks, out.data_ptr());
  return out;
}

bool is_large_and_tangled(const Tensor& source, int64_t dim, const Tensor& index) {
  return source.numel() > 2 * index.numel() && !folds(source, at_least_1d(index.sizes()), dim);
}

// Terms that are added a whole row at a time need contiguous rows. The gradient of a sum is one value
// expanded, and needs only one real row.
Folded row_terms(const Tensor& given, const Picks& picks, int64_t dim) {
  Folded terms(given, at_least_1d(given.sizes()), dim);
  if (picks.inner == 1 || picks.inner_stride != 0 || terms.inner_stride == 1) return terms;
  at::DimVector stored(given.sizes());
  for (int64_t axis = 0; axis <= dim; ++axis) stored[axis] = given.stride(axis) ? stored[axis] : 1;
  return {given.as_strided(stored, given.strides()).contiguous().expand(given.sizes()), given.sizes(), dim};
}

// Calls kernel(terms, picks, into) on `base` where it lies, unless its layout is not an Addend's. It is as
// large as the index reaches.
bool write_in_layout(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index,
                     auto&& kernel) {
  const Folded positions(index, index.sizes(), dim);
  const Picks picks = picks_of(positions, index.sizes(), dim, base.size(dim), 0);
  int64_t row_stride, col_stride;
  if (!fold_axes(base, base.sizes(), 0, dim + 1, row_stride) ||
      !fold_axes(base, base.sizes(), dim + 1, base.dim(), col_stride))
    return false;
  if (picks.outer * picks.rows <= 1) row_stride = picks.inner;
  if (col_stride != 1 || row_stride < picks.inner) return false;
  kernel(row_terms(terms, picks, dim).cube(), picks, Addend{base.mutable_data_ptr(), row_stride, 1});
  return true;
}

// The same for any `base` and index. A complex value is written as two real ones.
void write_into(Call& call, const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index,
                auto&& kernel) {
  call.check_operand(terms, "source");
  EMBEDLAB_REQUIRE(Error, terms.scalar_type() == base.scalar_type() && terms.sizes() == index.sizes(),
                   "source must have input's dtype and the index's shape");
  if (index.numel() == 0) return;
  call.check_operand(index, "index");
  check_index(index, at_least_1d(base.sizes()), dim);

  at::DimVector reached(at_least_1d(index.sizes()));
  reached[dim] = at_least_1d(base.sizes())[dim];
  Tensor corner =
      base.sizes() == at::IntArrayRef(reached) ? base : base.as_strided(reached, at_least_1d(base.strides()));
  const auto operand = [&](const Tensor& given) {
    const Tensor unshared = may_overlap(given, base) ? given.clone() : given;
    return unshared.dim() ? unshared : unshared.view({1});
  };
  Tensor values = operand(terms), positions = operand(index);
  if (base.is_complex()) {  // one more axis, of two reals
    corner = at::view_as_real(corner);
    values = at::view_as_real(values);
    positions = positions.unsqueeze(-1).expand(values.sizes());
  }
  if (write_in_layout(corner, values, dim, positions, kernel)) return;
  const MemoryOrder order(corner);
  if (write_in_layout(corner.permute(order.axes), values.permute(order.axes), order.inverse[dim],
                      positions.permute(order.axes), kernel))
    return;
  const Tensor copy = corner.clone(at::MemoryFormat::Contiguous);
  TORCH_INTERNAL_ASSERT(write_in_layout(copy, values, dim, positions, kernel));
  corner.copy_(copy);
}

// `old` is as in Addend.
void add_to_old(const Tensor& base, const void* old, const Tensor& terms, int64_t dim, const Tensor& index,
                double alpha, int64_t flags) {
  dim = at::maybe_wrap_dim(dim, base.dim());
  Call call(base, op_of(flags), dim);
  if (!base.is_complex()) check_floating(base, "input");
  if (alpha != 1 && index.numel() > 0) check_alpha(alpha, c10::toRealValueType(base.scalar_type()));
  const Mean mean = !(flags & kMean) ? Mean::none : flags & kIncludeSelf ? Mean::with_old : Mean::of_terms;
  TORCH_INTERNAL_ASSERT(mean == Mean::none || fuses_row_add(base, dim, index));
  write_into(call, base, terms, dim, index, [&](const Cube& cube, const Picks& picks, const Addend& into) {
    call->scatter_add(call, cube, picks,
                      {into.data, into.row_stride, alpha, bool(flags & kDisposable), old, mean});
  });
}

// Stock's sparse layout: the coordinates of every index element, in order.
Tensor coordinates(const Call& call, const Tensor& index, int64_t rank, int64_t dim) {
  Tensor all = call.empty({rank, index.numel()}, at::kLong);
  const at::IntArrayRef extents = at_least_1d(index.sizes());
  for (int64_t axis = 0; axis < rank && index.numel() > 0; ++axis) {
    at::DimVector along(rank, 1);
    along[axis] = extents[axis];
    all[axis].view(extents).copy_(axis == dim ? index : at::arange(extents[axis], all.options()).view(along));
  }
  return all;
}

Tensor unravel(const Call& call, Tensor keys, at::IntArrayRef shape) {
  Tensor all = call.empty({int64_t(shape.size()), keys.numel()}, at::kLong);
  for (int64_t axis = int64_t(shape.size()) - 1; axis > 0; --axis) {
    const Tensor above = keys.div(shape[axis], "trunc");
    all[axis].copy_(keys.sub_(above, shape[axis]));
    keys = above;
  }
  if (!shape.empty()) all[0].copy_(keys);
  return all;
}

}  // namespace

bool gather_copies_source(const Tensor& source, int64_t dim, const Tensor& index) {
  check_index(index, at_least_1d(source.sizes()), dim);
  if (!is_large_and_tangled(source, dim, index)) return false;
  const MemoryOrder order(source);
  return is_large_and_tangled(source.permute(order.axes), order.inverse[dim], index.permute(order.axes));
}

Tensor gather_any_layout(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags) {
  dim = at::maybe_wrap_dim(dim, source.dim());
  Call call(source, op_of(flags), dim);
  if (index.numel() == 0) return call.empty(index.sizes(), source.scalar_type());
  call.check_operand(index, "index");
  check_index(index, at_least_1d(source.sizes()), dim);
  if (!is_large_and_tangled(source, dim, index)) return gather_folded(call, source, dim, index, flags);
  const MemoryOrder order(source);
  return gather_folded(call, source.permute(order.axes), order.inverse[dim], index.permute(order.axes), flags)
      .permute(order.inverse);
}

Tensor gather(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags) {
  const ForkGuard fork_guard;
  Tensor out = gather_any_layout(source, dim, index, flags);
  return out.is_contiguous() ? std::move(out) : out.contiguous();
}

Tensor scatter(const Tensor& grad, int64_t dim, const Tensor& index, c10::SymIntArrayRef sizes,
               int64_t flags) {
  const at::IntArrayRef size = C10_AS_INTARRAYREF_SLOW(sizes);
  dim = at::maybe_wrap_dim(dim, int64_t(size.size()));
  Call call(grad, op_of(flags), dim);
  TORCH_CHECK(grad.sizes() == index.sizes(), "grad has shape ", grad.sizes(), " and index ", index.sizes());
  if (index.numel() > 0) {
    call.check_operand(index, "index");
    check_index(index, at_least_1d(size), dim);
  }
  if (flags & kSparse && (!(flags & kCoalesce) || index.numel() == 0)) {
    return sparse_coo(coordinates(call, index, size.size(), dim), grad.reshape({-1}), size,
                      index.numel() == 0);
  }
  if (index.numel() == 0) return at::zeros(size, grad.options());
  if (grad.is_complex()) {
    const Tensor real = scatter(at::real(grad), dim, index, sizes, flags);
    const Tensor imag = scatter(at::imag(grad), dim, index, sizes, flags);
    if (!real.is_sparse()) return at::complex(real, imag);
    return sparse_coo(real._indices(), at::complex(real._values(), imag._values()), size, true);
  }

  const at::IntArrayRef shape = at_least_1d(size), extents = at_least_1d(index.sizes());
  check_floating(grad, "grad");
  const Folded positions(index, extents, dim);
  const Picks picks = picks_of(positions, extents, dim, shape[dim], flags);
  const Folded terms = flags & kSlices ? row_terms(grad, picks, dim) : Folded(grad, extents, dim);
  at::DimVector reached(size);  // the corner of the result that the index can name
  for (size_t axis = 0; axis < size.size(); ++axis)
    reached[axis] = int64_t(axis) == dim ? size[axis] : extents[axis];

  if (flags & kCoalesce) {
    call.expect_coalesced({}, grad.scalar_type());
    call->scatter_coalesced(call, terms.cube(), picks);
    return sparse_coo(unravel(call, call.coalesced_keys, reached), call.coalesced_values, size, true);
  }
  Tensor corner = call.empty(reached, grad.scalar_type());
  if (flags & kAtomic) {
    alert_atomic();
    call->scatter_atomic(call, terms.cube(), picks, corner.data_ptr());
  } else {
    call->scatter(call, terms.cube(), picks, corner.data_ptr());
  }
  if (corner.sizes() == size) return corner;
  Tensor out = at::zeros(size, grad.options());
  out.as_strided(reached, out.strides()).copy_(corner);
  return out;
}

bool fuses_row_add(const Tensor& base, int64_t dim, const Tensor& index) {
  if (base.is_complex() || !base.is_contiguous() || dim != 0 || base.dim() < 2 || index.dim() != base.dim() ||
      index.numel() <= index.size(0))
    return false;
  for (int64_t axis = 1; axis < base.dim(); ++axis) {
    if (index.size(axis) != base.size(axis) || (index.size(axis) > 1 && index.stride(axis) != 0))
      return false;
  }
  return Call(base, Call::Op::gather)->fuses_row_adds();
}

void add_into(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags) {
  add_to_old(base, nullptr, terms, dim, index, alpha, flags);
}

void choose_into(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, Choice choice,
                 bool include_self, int64_t flags) {
  Call call(base, op_of(flags), dim);
  if (choice != Choice::last) check_floating(base, "input");
  write_into(call, base, terms, dim, index, [&](const Cube& cube, const Picks& picks, const Addend& into) {
    call->choose(call, cube, picks, {}, choice, include_self,
                 {into.data, into.row_stride, 1, bool(flags & kDisposable)});
  });
}

Tensor contiguous_copy(const Tensor& base) {
  const Call call(base, Call::Op::gather);
  const Tensor out = call.empty(base.sizes(), base.scalar_type());
  // torch's copy takes a microsecond to start, which is as long as a small sum.
  if (base.is_cpu() && base.is_contiguous() && base.nbytes() > 0 && base.nbytes() < kSmallBytes)
    std::memcpy(out.data_ptr(), base.const_data_ptr(), base.nbytes());
  else out.copy_(base);
  return out;
}

Tensor add_at(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags) {
  const bool once = base.nbytes() > kCachedBytes && fuses_row_add(base, dim, index);
  const Tensor out =
      once ? Call(base, Call::Op::gather).empty(base.sizes(), base.scalar_type()) : contiguous_copy(base);
  add_to_old(out, once ? base.const_data_ptr() : nullptr, terms, dim, index, alpha, flags | kDisposable);
  return out;
}

namespace {

void add_at_(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
             int64_t flags) {
  TORCH_CHECK(!may_overlap_itself(base),
              "more than one element of out may refer to a single memory location: clone it first");
  TORCH_CHECK(!base.is_inference() || c10::InferenceMode::is_enabled(),
              "Inplace update to inference tensor outside InferenceMode is not allowed: clone out first");
  const at::AutoDispatchBelowADInplaceOrView guard;
  add_into(base, terms, dim, index, alpha, flags);
  base.unsafeGetTensorImpl()->bump_version();
}

TORCH_LIBRARY_FRAGMENT(embedlab, library) {
  define<gather>(library, "gather(Tensor source, int dim, Tensor index, int flags) -> Tensor");
  define<scatter>(library, "scatter(Tensor grad, int dim, Tensor index, SymInt[] size, int flags) -> Tensor");
  define<add_at>(
      library, "add_at(Tensor base, Tensor terms, int dim, Tensor index, float alpha, int flags) -> Tensor");
  define<add_at_>(
      library, "add_at_(Tensor(a!) base, Tensor terms, int dim, Tensor index, float alpha, int flags) -> ()");
}

}  // namespace
}  // namespace embedlab::primitive
