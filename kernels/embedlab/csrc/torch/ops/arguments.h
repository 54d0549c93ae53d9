// What the files of this folder share. Each holds one op: the check of its arguments, our function, and the
// `stock_` handlers that serve torch's own op under embedlab.enable().
//
// Our functions also run on traced tensors, so they use symbolic sizes and call primitives through `op::`.
// A handler is below autograd and the tracers already, and calls `primitive::` directly.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/DimVector.h>
#include <ATen/core/grad_mode.h>
#include <ATen/native/Resize.h>
#include <c10/core/SymIntArrayRef.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "torch/folded.h"
#include "torch/primitives.h"

namespace embedlab {

// Why stock must take a call. embedlab.coverage() shows these, and docs/api.md lists them.
enum class Reason {
  none,
  mask,
  product,
  dtype,
  empty,
  scalar,
  overlap,
  layout,
  negative,
  subclass,
  limit,
  memory,
  refused,
};
constexpr const char* kReasons[] = {"",
                                    "the index is a mask",
                                    "it multiplies its terms",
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
static_assert(std::size(kReasons) == size_t(Reason::refused) + 1);

template <class Result = Tensor>
using Outcome = std::variant<Result, Reason>;

inline bool can_sum(const Tensor& tensor) { return is_floating(tensor) || tensor.is_complex(); }

// Whether a kernel may use their memory directly, with no derivative, transform, mode or lazy sign to be
// lost.
inline bool are_plain(const auto&... tensors) {
  const auto is_plain = [](const Tensor& tensor) {
    const c10::DispatchKeySet keys = tensor.key_set() - c10::autocast_dispatch_keyset;
    const auto key = (keys - c10::autograd_dispatch_keyset_with_ADInplaceOrView).highestPriorityTypeId();
    return (key == c10::DispatchKey::CPU || key == c10::DispatchKey::CUDA) &&
           !(tensor.requires_grad() && at::GradMode::is_enabled()) && !tensor._fw_grad(/*level=*/0).defined();
  };
  return (is_plain(tensors) && ...) && !c10::impl::dispatch_mode_enabled();
}

// With sizes that depend on data, a traced program checks this when it runs.
inline bool same_shape(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  return std::ranges::equal(a, b,
                            [](auto& x, auto& y) { return x.sym_eq(y).expect_true(__FILE__, __LINE__); });
}

// The lowest of 0 and a CPU tensor's indices. torch's own reduction would cost a small lookup microseconds.
inline int64_t lowest_index(const Tensor& index) {
  const Tensor flat = index.contiguous();
  const auto lowest = [count = flat.numel()](const auto* values) {
    int64_t found = 0, signs = 0, done = 0;
    for (; done + 16 <= count; done += 16) {  // blocks of a fixed length are vectorised
      for (int k = 0; k < 16; ++k) signs |= values[done + k];
    }
    for (int64_t i = signs < 0 ? 0 : done; i < count; ++i) found = std::min<int64_t>(found, values[i]);
    return found;
  };
  return flat.scalar_type() == at::kLong ? lowest(flat.const_data_ptr<int64_t>())
                                         : lowest(flat.const_data_ptr<int32_t>());
}

// An index of whole slices as an elementwise one. The kernels see its strides, and still move whole rows.
inline Tensor repeated(const Tensor& index, const Tensor& input, int64_t dim) {
  EMBEDLAB_REQUIRE(IndexError, index.dim() <= 1, "Index is supposed to be a vector, but has shape ",
                   index.sym_sizes());
  check_index_dtype(index, "index");
  if (input.dim() == 0) {
    EMBEDLAB_REQUIRE(Error, index.sym_numel() == 1, "Index to scalar can have only 1 value, got ",
                     index.sym_numel());
    return index.reshape({});
  }
  if (input.dim() == 1 && index.dim() == 1) return index;
  c10::SymDimVector sizes(input.sym_sizes());
  sizes[dim] = index.sym_numel();
  if (at::isTensorSubclassLike(index)) {  // a trace must not depend on the index's stride
    c10::SymDimVector along(input.dim(), 1);
    along[dim] = sizes[dim];
    return index.reshape_symint(along).expand_symint(sizes);
  }
  c10::SymDimVector strides(input.dim(), 0);
  strides[dim] = index.dim() == 1 ? index.stride(0) : 1;
  return index.as_strided_symint(sizes, strides);
}

inline void check_out(const Tensor& out, const Tensor& like) {
  EMBEDLAB_REQUIRE(Error, out.scalar_type() == like.scalar_type() && out.device() == like.device(),
                   "Expected out tensor to have dtype ", like.scalar_type(), " and device ", like.device());
}

// Ends one of our functions.
inline Tensor into_out(Tensor result, const OptionalTensor& out) {
  if (!present(out)) return result;
  check_out(*out, result);
  TORCH_CHECK(!at::GradMode::is_enabled() || !(result.requires_grad() || out->requires_grad()),
              "functions with out=... arguments don't support automatic differentiation");
  if (out->sym_sizes() != result.sym_sizes()) out->resize__symint(result.sym_sizes());
  return out->copy_(result);
}

// Ends a handler. `out` is undefined where stock's op has none.
inline Outcome<> into_stock_out(Tensor result, const Tensor& out, const auto&... inputs) {
  if (!out.defined()) return result;
  check_out(out, result);
  if (may_overlap_itself(out) || (out.is_alias_of(inputs) || ...)) return Reason::overlap;
  at::native::resize_output(out, result.sizes());
  return out.copy_(result);
}

// Stock's error for a bad index in index_select or index_add is an IndexError or a RuntimeError, by shape and
// dtype. So stock is asked to raise it. Our kernels have changed nothing by then.
inline Outcome<> with_stock_error(auto&& ours, auto&& stock) {
  try {
    return ours();
  } catch (const c10::IndexError&) {
    stock();
    throw;
  }
}

}  // namespace embedlab
