// One kernel call: the device's Backend, and the memory, threads and errors that torch gives it.
#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/Exception.h>
#include <c10/util/SmallVector.h>

#include <optional>

#include "common/backend.h"
#include "torch/flags.h"

namespace embedlab {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

// The error for a shape, dtype or device that an op does not take. It comes before anything is written. Our
// functions raise it, and under enable() the call goes to stock, which may take it or has its own error.
struct Refusal {};
template <class Base>
struct Refused : Base, Refusal {
  using Base::Base;
};
#define EMBEDLAB_REQUIRE(Type, condition, ...) \
  if (!(condition)) [[unlikely]]               \
  throw ::embedlab::Refused<c10::Type>({__func__, __FILE__, __LINE__}, c10::str(__VA_ARGS__))

inline bool present(const OptionalTensor& tensor) { return tensor.has_value() && tensor->defined(); }

inline at::IntArrayRef at_least_1d(at::IntArrayRef shape) {
  static const int64_t one = 1;
  return shape.empty() ? at::IntArrayRef(one) : shape;
}

// Where a fork may have left OpenMP waiting for threads that are gone (see _forks.py), this keeps torch's own
// loops on the calling thread while it lives. Elsewhere it does nothing.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;

 private:
  bool outermost_ = false;
};

class Call final : public Host {
 public:
  // Each op words a bad index as its stock counterpart does.
  enum class Op { embedding, embedding_bag, gather, slices, subscript, edges };

  Call(const Tensor& on, Op op, int64_t gather_dim = 0);

  const Backend* operator->() const { return backend_; }
  Tensor empty(at::IntArrayRef shape, at::ScalarType dtype) const;
  // Every tensor but `on` must pass this before a kernel reads it.
  void check_operand(const Tensor& tensor, const char* name) const;

  // Describes the values that coalesced_output allocates: one of `value_shape` for each key.
  void expect_coalesced(at::IntArrayRef value_shape, at::ScalarType dtype);
  Tensor coalesced_keys, coalesced_values;

  void* scratch(int64_t bytes) override;
  void stage(const char* name) override;
  Coalesced coalesced_output(int64_t count) override;
  int threads() override;
  void run_workers(int workers, void (*body)(int, void*), void* state) override;
  [[noreturn]] void bad_index(int64_t value, int64_t bound) override;
  [[noreturn]] void bad_offset(int64_t position, int64_t value) override;

 private:
  static constexpr int64_t kSmallScratchBytes = 8 << 10;

  ForkGuard fork_guard_;
  c10::Device device_;
  c10::DeviceGuard guard_;
  const Backend* backend_;
  Op op_;
  int64_t gather_dim_;
  // Not tensors: their small headers would land just above a fresh output, and glibc could not reuse its
  // block.
  c10::SmallVector<c10::DataPtr, 8> scratch_;
  // A small call on a CPU takes its scratch from here, as allocating it would cost more than the kernel.
  alignas(64) char small_scratch_[kSmallScratchBytes];
  int64_t small_scratch_used_ = 0;
  std::optional<at::RecordFunction> stage_;
  at::DimVector value_shape_;
  at::ScalarType value_dtype_ = at::kFloat;
};

Dtype dtype_of(const Tensor& tensor);
inline bool is_floating(const Tensor& tensor) { return dtype_of(tensor) != Dtype::bytes; }
inline bool is_index_type(at::ScalarType dtype) { return dtype == at::kLong || dtype == at::kInt; }
// Sharding and offloading code frees a tensor's storage and keeps the tensor.
void check_storage(const Tensor& tensor, const char* name);
void check_floating(const Tensor& tensor, const char* name);
void check_index_dtype(const Tensor& tensor, const char* name);
void check_table(const Tensor& weight);
// Raises, or warns, under torch.use_deterministic_algorithms.
void alert_atomic();
Tensor sparse_coo(const Tensor& indices, const Tensor& values, at::IntArrayRef shape, bool coalesced);

// Applies `check` to each tensor among an op's arguments, under its name.
void check_each_tensor(auto check, const c10::FunctionSchema& schema, const auto&... args) {
  const c10::Argument* argument = schema.arguments().data();
  const auto visit = [&]<class Arg>(const Arg& arg) {
    const char* const name = (argument++)->name().c_str();
    if constexpr (std::is_same_v<Arg, Tensor>) check(arg, name);
    if constexpr (std::is_same_v<Arg, OptionalTensor>) {
      if (present(arg)) check(*arg, name);
    }
  };
  (visit(args), ...);
}

}  // namespace embedlab
