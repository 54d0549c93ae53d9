// embedlab.enable(): replaces the CPU and CUDA kernels of stock's lookups, and counts who served each call.
//
// Autograd, autocast and the tracers all sit above those keys, so they still see stock's ops.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>
#include <c10/util/Exception.h>
#include <torch/library.h>

#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torch/stock_elements.h"
#include "torch/stock_rows.h"

namespace embedlab::stock {
namespace {

struct Op {
  const char *name, *overload;
  const char* label;  // in the coverage, where an op's forms count together
  Handler handler;
};

constexpr Op kOps[] = {
    {"aten::embedding", "", "embedding", embedding},
    {"aten::embedding_dense_backward", "", "embedding_backward", embedding_backward},
    {"aten::embedding_renorm_", "", "embedding_renorm", embedding_renorm},
    {"aten::_embedding_bag", "", "embedding_bag", embedding_bag},
    {"aten::_embedding_bag_forward_only", "", "embedding_bag", embedding_bag},
    {"aten::_embedding_bag_backward", "", "embedding_bag_backward", embedding_bag_backward},
    {"aten::_embedding_bag_per_sample_weights_backward", "", "embedding_bag_backward",
     sample_weights_backward},
    {"aten::gather", "", "gather", gather},
    {"aten::gather", "out", "gather", with_out<gather>},
    {"aten::index_select", "", "index_select", index_select},
    {"aten::index_select", "out", "index_select", with_out<index_select>},
    {"aten::index", "Tensor", "index", index},
    {"aten::index", "Tensor_out", "index", with_out<index>},
    {"aten::scatter_add", "", "scatter_add", scatter_add<false>},
    {"aten::scatter_add_", "", "scatter_add", scatter_add<true>},
    {"aten::scatter_add", "out", "scatter_add", with_out<scatter_add<false>, scatter_add<true>>},
    {"aten::index_add", "", "index_add", index_add<false>},
    {"aten::index_add_", "", "index_add", index_add<true>},
    {"aten::index_add", "out", "index_add", with_out<index_add<false>, index_add<true>>},
    {"aten::_index_put_impl_", "", "index_put", index_put},
};
constexpr size_t kOpCount = std::size(kOps);
constexpr c10::DispatchKey kKeys[] = {c10::DispatchKey::CPU, c10::DispatchKey::CUDA};

// The kernel that ours displaced. None is ever freed, since another thread may still be running it.
struct Displaced {
  c10::SafeKernelFunction kernel;
  std::string registrations;
};
std::atomic<const Displaced*> displaced[kOpCount][std::size(kKeys)];
std::atomic<int64_t> calls[kOpCount][size_t(Reason::count)];
std::vector<torch::Library>* libraries = nullptr;

// Kernels call other ops. Those calls go straight to stock, and are not counted.
thread_local bool within_op = false;
struct WithinOp {
  WithinOp() { within_op = true; }
  ~WithinOp() { within_op = false; }
};

Outcome attempt(const Op& op, const c10::FunctionSchema& schema, Arguments args) {
  for (size_t k = 0; k < args.size(); ++k) {
    if (args[k].isTensor() && args[k].toTensor().defined())
      check_storage(args[k].toTensor(), schema.arguments()[k].name().c_str());
  }
  const at::AutoDispatchBelowADInplaceOrView guard;
  return op.handler(args);
}

void serve(size_t op, size_t key, const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
           c10::Stack* stack) {
  const c10::SafeKernelFunction& stock = displaced[op][key].load()->kernel;
  if (within_op) return stock.callBoxed(handle, keys, stack);
  const WithinOp within;
  const size_t count = handle.schema().arguments().size();
  Outcome outcome = attempt(kOps[op], handle.schema(), torch::jit::last(*stack, count));
  if (outcome.reason == Reason::none) {
    torch::jit::drop(*stack, count);
    for (Tensor& result : outcome.results) stack->emplace_back(std::move(result));
  } else {
    stock.callBoxed(handle, keys, stack);
  }
  calls[op][size_t(outcome.reason)].fetch_add(1, std::memory_order_relaxed);
}

// A plain function for each op and key: torch rewrites its tables without a lock, and a thread that is
// dispatching meanwhile must not pair our code with another kernel's state.
template <size_t Op, size_t Key>
void kernel(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) {
  serve(Op, Key, handle, keys, stack);
}

void displace(torch::Library& library, size_t op, size_t key, torch::CppFunction ours) {
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(kOps[op].name, kOps[op].overload);
  // torch keeps a record of every kernel that it hands out, so ask again only if the op has changed.
  const Displaced* known = displaced[op][key];
  if (std::string now = handle.dumpState(); !known || known->registrations != now)
    displaced[op][key] = new Displaced{handle.getComputedKernelForDispatchKey(kKeys[key]), std::move(now)};
  library.impl(c10::toString(handle.operator_name()).c_str(), std::move(ours));
}

template <size_t Key, size_t... Ops>
void displace_all(std::vector<torch::Library>& made, std::index_sequence<Ops...>) {
  torch::Library& library = made.emplace_back(torch::Library::IMPL, "aten", kKeys[Key], __FILE__, __LINE__);
  (displace(library, Ops, Key, torch::CppFunction::makeFromBoxedFunction<kernel<Ops, Key>>()), ...);
}

// torch warns that a kernel is being overridden, which is what the user asked for.
struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace
}  // namespace embedlab::stock

using namespace embedlab::stock;

// The caller serialises these two and calls them in turn. Returns what went wrong, or null.
EMBEDLAB_EXPORT const char* embedlab_enable(bool cuda) {
  static std::string failure;
  try {
    Silence silence;
    const c10::WarningUtils::WarningHandlerGuard guard(&silence);
    auto made = std::make_unique<std::vector<torch::Library>>();
    displace_all<0>(*made, std::make_index_sequence<kOpCount>());
    if (cuda) displace_all<1>(*made, std::make_index_sequence<kOpCount>());
    libraries = made.release();
    return nullptr;
  } catch (const c10::Error& error) {
    return (failure = error.what_without_backtrace()).c_str();
  }
}

EMBEDLAB_EXPORT void embedlab_disable() { delete std::exchange(libraries, nullptr); }

// Reports each count that is not 0. The reason is empty for the calls that we served.
EMBEDLAB_EXPORT void embedlab_coverage(void (*report)(const char* op, const char* reason, int64_t calls),
                                       bool reset) {
  for (size_t op = 0; op < kOpCount; ++op) {
    for (size_t reason = 0; reason < std::size(kReasons); ++reason) {
      if (const int64_t count = reset ? calls[op][reason].exchange(0) : calls[op][reason].load())
        report(kOps[op].label, kReasons[reason], count);
    }
  }
}
