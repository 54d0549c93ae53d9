// embedlab.enable(): serves stock's lookups on a CPU and on CUDA, and counts who served each call.
//
// Our kernels sit at the BackendSelect key. Autograd, autocast and the tracers are above it, so they still
// see stock's ops. The CPU and CUDA kernels are below it, so torch or anyone may replace those at any time.
//
// Once registered they stay, and disable() only makes them pass every call on. A call that is under way in
// another thread would crash on a kernel that had been removed.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/_embedding_bag_backward_ops.h>
#include <ATen/ops/_embedding_bag_forward_only_ops.h>
#include <ATen/ops/_embedding_bag_ops.h>
#include <ATen/ops/_embedding_bag_per_sample_weights_backward_ops.h>
#include <ATen/ops/_index_put_impl_ops.h>
#include <ATen/ops/embedding_dense_backward_ops.h>
#include <ATen/ops/embedding_ops.h>
#include <ATen/ops/embedding_renorm_ops.h>
#include <ATen/ops/gather_ops.h>
#include <ATen/ops/index_add_ops.h>
#include <ATen/ops/index_ops.h>
#include <ATen/ops/index_select_ops.h>
#include <ATen/ops/scatter_add_ops.h>
#include <c10/util/Exception.h>
#include <torch/library.h>

#include <atomic>
#include <deque>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

#include "torch/stock_elements.h"
#include "torch/stock_rows.h"

namespace embedlab::stock {
namespace {

struct Op {
  c10::OperatorHandle handle;
  const char* label;  // in the coverage, where an op's forms count together
  Handler handler;
  std::atomic<int64_t> calls[size_t(Reason::count)];

  void count(Reason reason) { calls[size_t(reason)].fetch_add(1, std::memory_order_relaxed); }
};

// Never freed: a thread may still be calling an op when the process ends.
std::deque<Op>& ops = *new std::deque<Op>;
std::atomic<bool> enabled = false;

// Kernels call other ops. Those calls go straight to stock, and are not counted.
thread_local bool within_op = false;
struct WithinOp {
  WithinOp() { within_op = true; }
  ~WithinOp() { within_op = false; }
};

bool is_for_us(c10::DispatchKeySet keys) {
  if (!enabled.load(std::memory_order_relaxed) || within_op) return false;
  const c10::DispatchKey key = keys.remove(c10::DispatchKey::PythonDispatcher).highestPriorityTypeId();
  return key == c10::DispatchKey::CPU || key == c10::DispatchKey::CUDA;
}

Outcome attempt(const Op& op, Arguments args) {
  for (size_t k = 0; k < args.size(); ++k) {
    if (args[k].isTensor() && args[k].toTensor().defined())
      check_storage(args[k].toTensor(), op.handle.schema().arguments()[k].name().c_str());
  }
  const at::AutoDispatchBelowADInplaceOrView guard;
  const ForkGuard fork_guard;
  // The kernels check their limits and take their scratch before they change anything.
  try {
    return op.handler(args);
  } catch (const std::length_error&) {
    return Reason::limit;
  } catch (const c10::OutOfMemoryError&) {
    return Reason::memory;
  }
}

// `Stock` is one of at::_ops. The kernel has its signature, so passing a call on converts no argument.
template <class Stock, class Signature = typename Stock::schema>
struct Kernel;

template <class Stock, class Result, class... Args>
struct Kernel<Stock, Result(Args...)> {
  static inline Op* op = nullptr;

  static Result call(c10::DispatchKeySet keys, Args... args) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    if (!is_for_us(keys)) return Stock::redispatch(keys, args...);
    const WithinOp within;
    Outcome outcome = attempt(*op, {c10::IValue(args)...});
    if (outcome.reason != Reason::none) {
      Result result = Stock::redispatch(keys, args...);
      op->count(outcome.reason);
      return result;
    }
    op->count(Reason::none);
    auto& results = outcome.results;
    if constexpr (std::is_same_v<Result, Tensor>) return std::move(results[0]);
    else if constexpr (std::is_same_v<Result, Tensor&>) return std::get<Tensor&>(std::tie(args...));
    else return {results[0], results[1], results[2], results[3]};
  }
};

template <class Stock>
void serve(torch::Library& library, const char* label, Handler handler) {
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(Stock::name, Stock::overload_name);
  Kernel<Stock>::op = &ops.emplace_back(handle, label, handler);
  library.impl(c10::toString(handle.operator_name()).c_str(), TORCH_FN(Kernel<Stock>::call));
}

torch::Library* register_kernels() {
  namespace aten = at::_ops;
  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                  c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  torch::Library& to = *library;
  serve<aten::embedding>(to, "embedding", embedding);
  serve<aten::embedding_dense_backward>(to, "embedding_backward", embedding_backward);
  serve<aten::embedding_renorm_>(to, "embedding_renorm", embedding_renorm);
  serve<aten::_embedding_bag>(to, "embedding_bag", embedding_bag<true>);
  serve<aten::_embedding_bag_forward_only>(to, "embedding_bag", embedding_bag<false>);
  serve<aten::_embedding_bag_backward>(to, "embedding_bag_backward", embedding_bag_backward);
  serve<aten::_embedding_bag_per_sample_weights_backward>(to, "embedding_bag_backward",
                                                          sample_weights_backward);
  serve<aten::gather>(to, "gather", gather);
  serve<aten::gather_out>(to, "gather", with_out<gather>);
  serve<aten::index_select>(to, "index_select", index_select);
  serve<aten::index_select_out>(to, "index_select", with_out<index_select>);
  serve<aten::index_Tensor>(to, "index", index);
  serve<aten::index_Tensor_out>(to, "index", with_out<index>);
  serve<aten::scatter_add>(to, "scatter_add", scatter_add<false>);
  serve<aten::scatter_add_>(to, "scatter_add", scatter_add<true>);
  serve<aten::scatter_add_out>(to, "scatter_add", with_out<scatter_add<false>, scatter_add<true>>);
  serve<aten::index_add>(to, "index_add", index_add<false>);
  serve<aten::index_add_>(to, "index_add", index_add<true>);
  serve<aten::index_add_out>(to, "index_add", with_out<index_add<false>, index_add<true>>);
  serve<aten::_index_put_impl_>(to, "index_put", index_put);
  return library.release();
}

}  // namespace
}  // namespace embedlab::stock

using namespace embedlab::stock;

// The caller serialises these calls. Returns what went wrong, or null.
EMBEDLAB_EXPORT const char* embedlab_switch(bool on) {
  static std::string failure;
  try {
    [[maybe_unused]] static const torch::Library* const library = register_kernels();
    enabled = on;
    return nullptr;
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
    return failure.c_str();
  }
}

// Reports each count that is not 0. The reason is empty for the calls that we served.
EMBEDLAB_EXPORT void embedlab_coverage(void (*report)(const char* op, const char* reason, int64_t calls),
                                       bool reset) {
  for (Op& op : ops) {
    for (size_t reason = 0; reason < std::size(kReasons); ++reason) {
      if (const int64_t count = reset ? op.calls[reason].exchange(0) : op.calls[reason].load())
        report(op.label, kReasons[reason], count);
    }
  }
}
