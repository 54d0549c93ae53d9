// embedlab.enable(): serves stock's lookups on a CPU and on CUDA, and counts who served each call.
//
// Our kernels sit at the BackendSelect key. Autograd, autocast and the tracers are above it, so they still
// see stock's ops. The CPU and CUDA kernels are below it, so torch or anyone may replace those at any time.
//
// Once registered they stay, and disable() only makes them pass every call on. A call that is under way in
// another thread would crash on a kernel that had been removed.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Exception.h>
#include <torch/library.h>

#include <atomic>
#include <deque>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "torch/ops/arguments.h"

namespace embedlab::takeover {

struct Op {
  c10::OperatorHandle handle;
  const char* label;  // in the coverage, where an op's forms count together
  std::atomic<int64_t> calls[std::size(kReasons)];

  void count(Reason reason) { calls[size_t(reason)].fetch_add(1, std::memory_order_relaxed); }
};

// Never freed: a thread may still be calling an op when the process ends.
inline std::deque<Op>& ops = *new std::deque<Op>;
inline std::atomic<bool> enabled = false;

// Kernels call other ops. Those calls go straight to stock, and are not counted.
inline thread_local bool within_op = false;
struct WithinOp {
  WithinOp() { within_op = true; }
  ~WithinOp() { within_op = false; }
};

inline bool is_for_us(c10::DispatchKeySet keys) {
  if (!enabled.load(std::memory_order_relaxed) || within_op) return false;
  const c10::DispatchKey key = keys.remove(c10::DispatchKey::PythonDispatcher).highestPriorityTypeId();
  return key == c10::DispatchKey::CPU || key == c10::DispatchKey::CUDA;
}

// `Stock` is one of at::_ops. The kernel has its signature, so passing a call on converts no argument.
template <class Stock, auto Handler, class Signature = typename Stock::schema>
struct Kernel;

template <class Stock, auto Handler, class Result, class... Args>
struct Kernel<Stock, Handler, Result(Args...)> {
  static constexpr bool kWrites = std::is_reference_v<Result>;  // into `self` or `out`
  static inline Op* op = nullptr;

  static Outcome<std::decay_t<Result>> attempt(Args... args) {
    check_each_tensor(check_storage, op->handle.schema(), args...);
    const at::AutoDispatchBelowADInplaceOrView guard;
    const ForkGuard fork_guard;
    // The kernels check their arguments and limits, and take their scratch, before they change anything.
    try {
      // One handler serves all of an op's forms: its last argument is the tensor to write, if any.
      if constexpr (std::is_invocable_v<decltype(Handler), Args...>) return Handler(args...);
      else if constexpr (kWrites) return Handler(args..., std::get<Tensor&>(std::tie(args...)));
      else return Handler(args..., Tensor());
    } catch (const Refusal&) {
      return Reason::refused;
    } catch (const std::length_error&) {
      return Reason::limit;
    } catch (const c10::OutOfMemoryError&) {
      return Reason::memory;
    }
  }

  static Result call(c10::DispatchKeySet keys, Args... args) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    if (!is_for_us(keys)) return Stock::redispatch(keys, args...);
    const WithinOp within;
    auto outcome = attempt(args...);
    if (const Reason* reason = std::get_if<Reason>(&outcome)) {
      Result result = Stock::redispatch(keys, args...);
      op->count(*reason);
      return result;
    }
    op->count(Reason::none);
    if constexpr (kWrites) return std::get<Tensor&>(std::tie(args...));
    else return std::get<Result>(std::move(outcome));
  }
};

// Puts `Handler` under each form of one of stock's ops.
template <auto Handler, class Stock, class... OtherForms>
void serve(torch::Library& library, const char* label) {
  using Ours = Kernel<Stock, Handler>;
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(Stock::name, Stock::overload_name);
  Ours::op = &ops.emplace_back(handle, label);
  library.impl(c10::toString(handle.operator_name()).c_str(), TORCH_FN(Ours::call));
  (serve<Handler, OtherForms>(library, label), ...);
}

}  // namespace embedlab::takeover
