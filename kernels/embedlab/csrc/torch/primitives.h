// The primitives' CPU and CUDA kernels, for callers that are already below autograd.
#pragma once

#include <tuple>

#include "torch/call.h"

namespace embedlab::primitive {

// In rows.cpp.
Tensor pool(const Tensor& table, const OptionalTensor& weights, const Tensor& indices,
            const OptionalTensor& offsets, const OptionalTensor& clip, int64_t padding, int64_t flags);
std::tuple<Tensor, Tensor> pool_max(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets,
                                    const OptionalTensor& clip, int64_t padding, int64_t flags);
Tensor spread(const Tensor& grad, const OptionalTensor& weights, const Tensor& indices,
              const OptionalTensor& offsets, int64_t rows, int64_t padding, int64_t flags);
Tensor dot(const Tensor& table, const Tensor& grad, const Tensor& indices, const OptionalTensor& offsets,
           const OptionalTensor& clip, int64_t padding, int64_t flags);
void renorm_(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets, double max_norm,
             double p, int64_t flags);

// In elements.cpp. Unlike `gather`, this may leave the result's axes in the source's order in memory.
Tensor gather_any_layout(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags);
// Whether that would first copy a source much larger than its result.
bool gather_copies_source(const Tensor& source, int64_t dim, const Tensor& index);
Tensor scatter(const Tensor& grad, int64_t dim, const Tensor& index, at::IntArrayRef size, int64_t flags);
// `terms` has the index's shape. This one leaves the version counter to its caller.
void add_into(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags);
Tensor add_at(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags);

}  // namespace embedlab::primitive
