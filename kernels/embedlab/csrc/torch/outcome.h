// What becomes of one call to a stock op under embedlab.enable(): our results, or why stock must take it.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <utility>

#include "torch/call.h"

namespace embedlab::stock {

enum class Reason {
  none,
  mask,
  several,
  assigns,
  dtype,
  empty,
  scalar,
  overlap,
  layout,
  negative,
  subclass,
  limit,
  memory,
  unusual,
  count
};

// embedlab.coverage() shows these, and docs/api.md lists them.
constexpr const char* kReasons[] = {"",
                                    "the index is a mask",
                                    "there are several index tensors",
                                    "it assigns without accumulate",
                                    "the values are not floating point",
                                    "a tensor is empty",
                                    "the input has no dimensions",
                                    "the output may share memory with itself or an input",
                                    "the input's strides would force a copy of all of it",
                                    "max_norm got a negative index",
                                    "the index is a tensor subclass",
                                    "the call is past a size limit of our kernels",
                                    "our kernels ran out of device memory",
                                    "the arguments have an unusual shape, dtype or device"};
static_assert(std::size(kReasons) == size_t(Reason::count));

struct Outcome {
  Reason reason = Reason::none;
  c10::SmallVector<Tensor, 4> results;

  Outcome(Reason reason) : reason(reason) {}
  Outcome(Tensor result) { results.push_back(std::move(result)); }
  Outcome(std::initializer_list<Tensor> results) : results(results) {}
};

// In the order of the op's schema. A handler takes only what is plainly valid. So stock gets the bad shapes
// and dtypes, and raises its own errors for them.
using Arguments = c10::ArrayRef<c10::IValue>;
using Handler = Outcome (*)(Arguments);

inline bool is_index_type(at::ScalarType dtype) { return dtype == at::kLong || dtype == at::kInt; }
inline bool can_index(const Tensor& index, const Tensor& source) {
  return is_index_type(index.scalar_type()) && index.device() == source.device();
}
inline bool is_floating(const Tensor& tensor) { return dtype_of(tensor) != Dtype::bytes; }
inline bool can_sum(const Tensor& tensor) { return is_floating(tensor) || tensor.is_complex(); }
inline bool alike(const Tensor& a, const Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.device() == b.device();
}

// The lowest of 0 and a CPU tensor's indices. torch's own reduction would cost a small lookup microseconds.
inline int64_t lowest_index(const Tensor& index) {
  const Tensor flat = index.contiguous();
  const auto lowest = [count = flat.numel()](const auto* values) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; ++i) found = std::min<int64_t>(found, values[i]);
    return found;
  };
  return flat.scalar_type() == at::kLong ? lowest(flat.const_data_ptr<int64_t>())
                                         : lowest(flat.const_data_ptr<int32_t>());
}

}  // namespace embedlab::stock
