// Checks the tensors of a call on rows, and describes them as the raw pointers that kernels take.
#pragma once

#include <ATen/core/DimVector.h>
#include <c10/util/Exception.h>

#include "torch/call.h"

namespace embedlab {

inline at::ScalarType accumulation_dtype(at::ScalarType dtype) {
  return dtype == at::kDouble ? at::kDouble : at::kFloat;
}

inline Matrix matrix_of(const Tensor& tensor) {
  return {const_cast<void*>(tensor.const_data_ptr()),
          dtype_of(tensor),
          int(tensor.element_size()),
          tensor.size(0),
          tensor.size(1),
          tensor.stride(0),
          tensor.size(1) > 1 ? tensor.stride(1) : 1};
}

inline Matrix table_of(const Tensor& table) {
  check_table(table);
  return matrix_of(table);
}

// The gradient of a sum is one value expanded, and needs only one real row.
inline Tensor with_contiguous_columns(const Tensor& matrix) {
  if (matrix.numel() == 0 || matrix.size(1) == 1 || matrix.stride(1) == 1) return matrix;
  return matrix.stride(0) == 0 ? matrix[0].contiguous().expand_as(matrix) : matrix.contiguous();
}

// The entries and bags of a call, with the tensors behind them kept alive.
class Lookups {
 public:
  Entries entries{};
  Bags bags{};
  Tensor indices;

  Lookups(Call& call, const Tensor& given, const OptionalTensor& offsets, int64_t rows, int64_t padding,
          int64_t flags)
      : call_(call), pooled_(flags & kBags) {
    entries = {integers(given, "input (the indices)", indices), given.numel(), rows, padding};
    EMBEDLAB_REQUIRE(Error, padding >= -1 && padding < rows, "padding_idx must be within num_embeddings");
    bags.mean = flags & kMean;
    bags.ignore_ends = flags & kStockBags;
    if (present(offsets)) {
      TORCH_CHECK(pooled_ && given.dim() == 1 && offsets->dim() == 1,
                  "input and offsets have to be 1D Tensors");
      bags.offsets = integers(*offsets, "offsets", offsets_);
      bags.offset_count = offsets->numel();
      bags.count = bags.offset_count - (flags & kLastOffset ? 1 : 0);
      TORCH_CHECK(bags.count >= 0, "include_last_offset: number of offsets should be at least 1");
      TORCH_CHECK(bags.count > 0 || entries.count == 0, "offsets start no bag, but input has ", entries.count,
                  " indices");
    } else {
      TORCH_CHECK(!pooled_ || given.dim() == 2, "input has to be a 2D Tensor when offsets is None");
      bags.count = pooled_ ? given.size(0) : entries.count;
      bags.size = pooled_ ? given.size(1) : 1;
    }
  }

  // Both setters take one value for each entry.
  void set_weights(const OptionalTensor& weights, at::ScalarType dtype) {
    if (!present(weights)) return;
    TORCH_CHECK(pooled_ && !bags.mean, "per_sample_weights is only supported for mode='sum'");
    entries.weights = per_entry(*weights, "per_sample_weights", dtype, weights_);
  }
  void set_clip(const OptionalTensor& clip, at::ScalarType dtype) {
    if (present(clip)) entries.clip = per_entry(*clip, "clip", accumulation_dtype(dtype), clip_);
  }

  void count_frequencies() {
    int64_t* counts = call_.scratch_array<int64_t>(entries.count);
    call_->count_frequencies(call_, entries, counts);
    entries.frequencies = counts;
  }

  at::DimVector output_shape(int64_t cols) const {
    at::DimVector shape = pooled_ ? at::DimVector{bags.count} : at::DimVector(indices.sizes());
    shape.push_back(cols);
    return shape;
  }

  // An upstream gradient as one row for each bag, with contiguous columns.
  Matrix gradient(const Tensor& grad) {
    check_floating(grad, "grad");
    call_.check_operand(grad, "grad");
    EMBEDLAB_REQUIRE(Error, grad.dim() > 0 && grad.sizes() == at::IntArrayRef(output_shape(grad.size(-1))),
                     "grad has shape ", grad.sizes(), ", which is not the output's");
    grad_ = with_contiguous_columns(grad.dim() == 2 ? grad : grad.reshape({bags.count, grad.size(-1)}));
    return matrix_of(grad_);
  }

 private:
  Indices integers(const Tensor& tensor, const char* name, Tensor& keep) {
    check_index_dtype(tensor, name);
    call_.check_operand(tensor, name);
    keep = tensor.contiguous();
    return {keep.const_data_ptr(), keep.scalar_type() == at::kLong};
  }

  const void* per_entry(const Tensor& tensor, const char* name, at::ScalarType dtype, Tensor& keep) {
    TORCH_CHECK(tensor.scalar_type() == dtype && tensor.sizes() == indices.sizes(), name, " must have dtype ",
                dtype, " and shape ", indices.sizes(), ", but has ", tensor.scalar_type(), " and ",
                tensor.sizes());
    call_.check_operand(tensor, name);
    keep = tensor.contiguous();
    return keep.const_data_ptr();
  }

  Call& call_;
  bool pooled_;
  Tensor offsets_, weights_, clip_, grad_;
};

}  // namespace embedlab
