// The primitives: the few ops of which our functions, and all their derivatives, are made.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/SymIntArrayRef.h>
#include <torch/library.h>

#include <atomic>
#include <string>
#include <tuple>
#include <vector>

#include "torch/call.h"

namespace embedlab {

// Their CPU and CUDA kernels, for callers that are already below autograd.
namespace primitive {

// In rows.cpp.
Tensor pool(const Tensor& table, const OptionalTensor& weights, const Tensor& indices,
            const OptionalTensor& offsets, const OptionalTensor& clip, int64_t padding, int64_t flags);
std::tuple<Tensor, Tensor> pool_max(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets,
                                    const OptionalTensor& clip, int64_t padding, int64_t flags);
Tensor spread(const Tensor& grad, const OptionalTensor& weights, const Tensor& indices,
              const OptionalTensor& offsets, c10::SymInt rows, int64_t padding, int64_t flags);
Tensor dot(const Tensor& table, const Tensor& grad, const Tensor& indices, const OptionalTensor& offsets,
           const OptionalTensor& clip, int64_t padding, int64_t flags);
Tensor clip_factors(const Tensor& table, const Tensor& indices, double max_norm, double p, int64_t flags);
void renorm_(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets, double max_norm,
             double p, int64_t flags);

// In elements.cpp.
Tensor gather(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags);
// This one may leave the result's axes in the source's order in memory.
Tensor gather_any_layout(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags);
// Whether either would first copy a source much larger than its result.
bool gather_copies_source(const Tensor& source, int64_t dim, const Tensor& index);
Tensor scatter(const Tensor& grad, int64_t dim, const Tensor& index, c10::SymIntArrayRef size, int64_t flags);
// Whether one kernel can make a mean, or an add with its copy of `base`. For that `base` must be real and
// contiguous, and the index must name whole rows of two or more elements.
bool fuses_row_add(const Tensor& base, int64_t dim, const Tensor& index);
// `terms` has the index's shape. Where `fuses_row_add`, both take kMean and kIncludeSelf. The first
// leaves the version counter to its caller.
void add_into(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags);
Tensor add_at(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags);
void choose_into(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, Choice,
                 bool include_self, int64_t flags);
Tensor contiguous_copy(const Tensor& base);

// In graphs.cpp. Values are (senders, ...), and weights (edges, heads). Without `senders`, edge e carries
// row e. `sent`, `received` and `scales` are the Ties of common/edges.h.
Tensor sum_edges(const Tensor& values, const OptionalTensor& weights, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales, c10::SymInt rows, int64_t flags);
Tensor dot_edges(const Tensor& values, const Tensor& grad, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales, c10::SymInt heads, int64_t flags);
Tensor max_edges(const Tensor& values, const OptionalTensor& weights, const OptionalTensor& senders,
                 const Tensor& receivers, c10::SymInt rows, int64_t flags);
inline std::atomic<int64_t> fused_calls = 0;  // those with kFused, for embedlab.coverage()

// In training.cpp.
std::tuple<Tensor, Tensor, Tensor> interleave(const Tensor& starts, const Tensor& indices,
                                              const Tensor& offsets, int64_t rows, int64_t flags);

}  // namespace primitive

// The same through the dispatcher, and so with autograd, vmap and tracing.
namespace op {

template <auto Kernel>
struct Dispatched;

template <class Result, class... Args, Result (*Kernel)(Args...)>
struct Dispatched<Kernel> {
  const char* name;

  Result operator()(Args... args) const {
    static const auto handle =
        c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Result(Args...)>();
    return handle.call(args...);
  }
};

inline constexpr Dispatched<primitive::pool> pool{"embedlab::pool"};
inline constexpr Dispatched<primitive::pool_max> pool_max{"embedlab::pool_max"};
inline constexpr Dispatched<primitive::spread> spread{"embedlab::spread"};
inline constexpr Dispatched<primitive::dot> dot{"embedlab::dot"};
inline constexpr Dispatched<primitive::clip_factors> clip_factors{"embedlab::clip_factors"};
inline constexpr Dispatched<primitive::renorm_> renorm_{"embedlab::renorm_"};
inline constexpr Dispatched<primitive::gather> gather{"embedlab::gather"};
inline constexpr Dispatched<primitive::scatter> scatter{"embedlab::scatter"};
inline constexpr Dispatched<primitive::add_at> add_at{"embedlab::add_at"};
inline constexpr Dispatched<primitive::add_into> add_at_{"embedlab::add_at_"};
inline constexpr Dispatched<primitive::sum_edges> sum_edges{"embedlab::sum_edges"};
inline constexpr Dispatched<primitive::dot_edges> dot_edges{"embedlab::dot_edges"};
inline constexpr Dispatched<primitive::max_edges> max_edges{"embedlab::max_edges"};
inline constexpr Dispatched<primitive::interleave> interleave{"embedlab::interleave"};

}  // namespace op

// Declares an op, and registers `Kernel` for it at each of `keys`.
template <auto Kernel>
void define(torch::Library& library, const std::string& schema,
            std::initializer_list<c10::DispatchKey> keys = {c10::DispatchKey::CPU, c10::DispatchKey::CUDA},
            const std::vector<at::Tag>& tags = {}) {
  library.set_python_module("embedlab.compiler.fake").def(schema.c_str(), tags);
  const std::string name = schema.substr(0, schema.find('('));
  for (const c10::DispatchKey key : keys) library.impl(name.c_str(), torch::dispatch(key, TORCH_FN(Kernel)));
}

}  // namespace embedlab
