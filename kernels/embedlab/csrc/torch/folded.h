// Seeing a tensor of any rank as (outer, along, inner) around one axis.
#pragma once

#include <ATen/core/DimVector.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <numeric>

#include "torch/call.h"

namespace embedlab {

// The one stride that steps through the leading `extents` of the axes [begin, end), if there is one.
inline bool fold_axes(const Tensor& tensor, at::IntArrayRef extents, int64_t begin, int64_t end,
                      int64_t& stride) {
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

inline bool folds(const Tensor& tensor, at::IntArrayRef extents, int64_t dim) {
  int64_t stride;
  return fold_axes(tensor, extents, 0, dim, stride) &&
         fold_axes(tensor, extents, dim + 1, tensor.dim(), stride);
}

// A tensor's three strides around `dim`, for the leading `extents` of its other axes.
struct Folded {
  Tensor tensor;
  int64_t outer_stride = 0, along_stride = 0, inner_stride = 0;

  Folded(const Tensor& given, at::IntArrayRef extents, int64_t dim) : tensor(given) {
    if (given.dim() == 0 || fold(extents, dim)) return;
    // No three strides describe it, so copy the part in use. Inner axes that only repeat stay a repeat.
    const bool repeats = fold_axes(given, extents, dim + 1, given.dim(), inner_stride) && inner_stride == 0;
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
    return fold_axes(tensor, extents, 0, dim, outer_stride) &&
           fold_axes(tensor, extents, dim + 1, tensor.dim(), inner_stride);
  }
};

// A tensor's axes from the largest stride to the smallest. Permuted so, a transposed or channels-last tensor
// is contiguous.
struct MemoryOrder {
  at::DimVector axes, inverse;

  explicit MemoryOrder(const Tensor& tensor) : axes(tensor.dim()), inverse(tensor.dim()) {
    std::iota(axes.begin(), axes.end(), 0);
    std::stable_sort(axes.begin(), axes.end(),
                     [&](int64_t a, int64_t b) { return tensor.stride(a) > tensor.stride(b); });
    for (size_t place = 0; place < axes.size(); ++place) inverse[axes[place]] = place;
  }
};

// Whether two elements may lie at one address. torch's own check sees only zero strides, and so misses the
// windows of `unfold`. No slice, transpose or diagonal of a dense tensor counts.
inline bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) return false;
  const MemoryOrder order(tensor);
  int64_t reach = 0;
  for (int64_t place = tensor.dim() - 1; place >= 0; --place) {
    const int64_t size = tensor.size(order.axes[place]), stride = tensor.stride(order.axes[place]);
    if (size > 1 && stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

// Whether an element of one may lie at an address of the other. torch's own check gives up on strided views.
inline bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.device() != b.device()) return false;
  // The bytes that a tensor spans along the axes whose strides are no multiple of `period`.
  const auto reach = [](const Tensor& tensor, int64_t period) {
    int64_t bytes = tensor.element_size();
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
      const int64_t step = tensor.stride(axis) * tensor.element_size();
      if (step % period) bytes += (tensor.size(axis) - 1) * step;
    }
    return bytes;
  };
  const int64_t distance = intptr_t(b.const_data_ptr()) - intptr_t(a.const_data_ptr());
  if (distance >= reach(a, INT64_MAX) || -distance >= reach(b, INT64_MAX)) return false;
  // Two column slices of one matrix interleave, but keep to different parts of each row.
  return std::ranges::none_of(a.strides(), [&](int64_t stride) {
    const int64_t period = stride * a.element_size();
    if (period == 0) return false;
    const int64_t gap = (distance % period + period) % period;
    return reach(a, period) <= gap && gap + reach(b, period) <= period;
  });
}

}  // namespace embedlab
