// The elementwise gather and its transpose: folds any rank into (outer, along, inner) and calls the Backend.
#include <ATen/WrapDimUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "torch/call.h"

namespace embedlab {
namespace {

at::IntArrayRef at_least_1d(at::IntArrayRef shape) {
  static const int64_t one = 1;
  return shape.empty() ? at::IntArrayRef(one) : shape;
}

// A tensor's three strides around `dim`, for the leading `extents` of its other axes.
struct Folded {
  Tensor tensor;
  int64_t outer_stride = 0, along_stride = 0, inner_stride = 0;

  Folded(const Tensor& given, at::IntArrayRef extents, int64_t dim) : tensor(given) {
    if (given.dim() == 0 || fold(extents, dim)) return;
    // No three strides describe it, so copy the part in use. Inner axes that only repeat stay a repeat.
    const bool repeats = fold_axes(extents, dim + 1, given.dim(), inner_stride) && inner_stride == 0;
    at::DimVector used(extents);
    used[dim] = given.size(dim);
    at::DimVector stored(used);
    if (repeats) std::fill(stored.begin() + dim + 1, stored.end(), 1);
    tensor = given.as_strided(stored, given.strides()).contiguous().expand(used);
    TORCH_INTERNAL_ASSERT(fold(extents, dim));
  }

  Cube cube() const {
    return {tensor.const_data_ptr(),
            dtype_of(tensor),
            int(tensor.element_size()),
            outer_stride,
            along_stride,
            inner_stride};
  }

 private:
  bool fold(at::IntArrayRef extents, int64_t dim) {
    along_stride = tensor.stride(dim);
    return fold_axes(extents, 0, dim, outer_stride) &&
           fold_axes(extents, dim + 1, tensor.dim(), inner_stride);
  }

  bool fold_axes(at::IntArrayRef extents, int64_t begin, int64_t end, int64_t& stride) const {
    int64_t size = 1;
    stride = 1;
    for (int64_t axis = end - 1; axis >= begin; --axis) {
      if (extents[axis] == 1) continue;
      if (size == 1) stride = tensor.stride(axis);
      else if (tensor.stride(axis) != stride * size) return false;
      size *= extents[axis];
    }
    return true;
  }
};

void check_index(const Call& call, const Tensor& index, at::IntArrayRef source, int64_t dim) {
  const at::IntArrayRef extents = at_least_1d(index.sizes());
  TORCH_CHECK(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt,
              "gather(): Expected dtype int32/int64 for index, but got ", index.scalar_type());
  TORCH_CHECK(extents.size() == source.size(),
              "Index tensor must have the same number of dimensions as input tensor");
  for (int64_t axis = 0; axis < int64_t(source.size()); ++axis) {
    TORCH_CHECK(axis == dim || extents[axis] <= source[axis], "Size does not match at dimension ", axis,
                " expected index ", index.sizes(), " to be no larger than self ", source,
                " apart from dimension ", dim);
  }
  call.check_device(index, "index");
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

Tensor gather(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags) {
  dim = at::maybe_wrap_dim(dim, source.dim());
  Call call(source, Call::Op::gather, dim);
  if (index.numel() == 0) return call.empty(index.sizes(), source.scalar_type());
  const at::IntArrayRef shape = at_least_1d(source.sizes()), extents = at_least_1d(index.sizes());
  check_index(call, index, shape, dim);
  const Folded values(source, extents, dim), positions(index, extents, dim);
  Tensor out = call.empty(index.sizes(), source.scalar_type());
  call->gather(call, values.cube(), picks_of(positions, extents, dim, shape[dim], flags), out.data_ptr());
  return out;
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

Tensor scatter(const Tensor& grad, int64_t dim, const Tensor& index, at::IntArrayRef size, int64_t flags) {
  dim = at::maybe_wrap_dim(dim, int64_t(size.size()));
  Call call(grad, Call::Op::gather, dim);
  TORCH_CHECK(grad.sizes() == index.sizes(), "grad has shape ", grad.sizes(), " and index ", index.sizes());
  if (flags & kSparse && (!(flags & kCoalesce) || index.numel() == 0)) {
    if (index.numel() > 0) check_index(call, index, at_least_1d(size), dim);
    return sparse_coo(coordinates(call, index, size.size(), dim), grad.reshape({-1}), size,
                      index.numel() == 0);
  }
  if (index.numel() == 0) return at::zeros(size, grad.options());
  if (grad.is_complex()) {
    const Tensor real = scatter(at::real(grad), dim, index, size, flags),
                 imag = scatter(at::imag(grad), dim, index, size, flags);
    if (!real.is_sparse()) return at::complex(real, imag);
    return sparse_coo(real._indices(), at::complex(real._values(), imag._values()), size, true);
  }

  const at::IntArrayRef shape = at_least_1d(size), extents = at_least_1d(index.sizes());
  check_floating(grad, "grad");
  check_index(call, index, shape, dim);
  const Folded terms(grad, extents, dim), positions(index, extents, dim);
  const Picks picks = picks_of(positions, extents, dim, shape[dim], flags);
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

void register_kernels(torch::Library& library) {
  library.impl("gather", gather);
  library.impl("scatter", scatter);
}

TORCH_LIBRARY_FRAGMENT(embedlab, library) {
  library.set_python_module("embedlab._fake");
  library.def("gather(Tensor source, int dim, Tensor index, int flags) -> Tensor");
  library.def("scatter(Tensor grad, int dim, Tensor index, SymInt[] size, int flags) -> Tensor");
}
TORCH_LIBRARY_IMPL(embedlab, CPU, library) { register_kernels(library); }
TORCH_LIBRARY_IMPL(embedlab, CUDA, library) { register_kernels(library); }

}  // namespace
}  // namespace embedlab
