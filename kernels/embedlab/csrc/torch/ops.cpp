// The list of the ops in ops/: our functions, and those of stock's that embedlab.enable() serves.
#include <ATen/core/function_schema.h>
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
#include <ATen/ops/index_copy_ops.h>
#include <ATen/ops/index_ops.h>
#include <ATen/ops/index_reduce_ops.h>
#include <ATen/ops/index_select_ops.h>
#include <ATen/ops/put_ops.h>
#include <ATen/ops/scatter_add_ops.h>
#include <ATen/ops/scatter_ops.h>
#include <ATen/ops/scatter_reduce_ops.h>
#include <ATen/ops/take_ops.h>
#include <c10/util/Exception.h>
#include <torch/library.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "torch/ops/add.h"
#include "torch/ops/aggregate.h"
#include "torch/ops/embedding_bag.h"
#include "torch/ops/gather.h"
#include "torch/ops/reduce.h"
#include "torch/ops/subscript.h"
#include "torch/takeover.h"

namespace embedlab {
namespace {

void check_dense(const Tensor& tensor, const char* name) {
  TORCH_CHECK_TYPE(tensor.defined(), "argument '", name, "' must be Tensor, not None");
  TORCH_CHECK_NOT_IMPLEMENTED(
      !tensor.is_nested() && !tensor.is_quantized() && tensor.layout() == at::kStrided, "argument '", name,
      "' must be a dense tensor, and not nested or quantized.");
}

// One of our functions. It is made of primitives, so it needs no rule for any of torch's transforms.
template <auto Body>
struct Function;

template <class Result, class... Args, Result (*Body)(Args...)>
struct Function<Body> {
  static inline std::optional<c10::FunctionSchema> schema;

  static Result call(Args... args) try {
    check_each_tensor(check_dense, *schema, args...);
    const ForkGuard fork_guard;
    return Body(args...);
  } catch (const std::length_error& limit) {  // some versions of torch.ops would make it a ValueError
    TORCH_CHECK(false, limit.what());
  }

  static void define(torch::Library& library, const std::string& text) {
    using enum c10::DispatchKey;
    schema = torch::schema(text.c_str());
    embedlab::define<call>(
        library, text,
        {CompositeImplicitAutograd, FuncTorchBatchedDecomposition, Functionalize, Conjugate, Negative});
  }
};

// The table comes first, and any flags for its gradient last: _calls.py looks for them there.
TORCH_LIBRARY_FRAGMENT(embedlab, library) {
  const std::string rows =
      "int? padding_idx, float? max_norm, float? norm_type, bool scale_grad_by_freq, bool inplace, int "
      "flags)";
  const std::string along = ".front(Tensor input, int dim, Tensor index, ";
  Function<embedding>::define(library,
                              "embedding.front(Tensor(a!) weight, Tensor input, " + rows + " -> Tensor");
  Function<embedding_bag>::define(library,
                                  "embedding_bag.front(Tensor(a!) weight, Tensor input, Tensor? offsets, "
                                  "Tensor? per_sample_weights, bool include_last_offset, str mode, " +
                                      rows + " -> Tensor");
  Function<stack_bags>::define(
      library,
      "stack_bags.front(Tensor weight, Tensor starts, Tensor indices, Tensor offsets, "
      "Tensor? per_sample_weights, str mode) -> (Tensor, Tensor, Tensor?)");
  Function<gather>::define(library, "gather" + along + "Tensor(a!)? out, int flags) -> Tensor");
  Function<index_select>::define(library, "index_select" + along + "Tensor(a!)? out) -> Tensor");
  Function<scatter_add>::define(library, "scatter_add" + along + "Tensor src, Tensor(a!)? out) -> Tensor");
  Function<index_add>::define(
      library, "index_add" + along + "Tensor source, Scalar alpha, Tensor(a!)? out) -> Tensor");
  Function<aggregate>::define(library,
                              "aggregate.front(Tensor x, Tensor senders, Tensor receivers, Tensor? weights, "
                              "str reduce, SymInt? rows) -> Tensor");
}

torch::Library* serve_stock() {
  namespace aten = at::_ops;
  using takeover::serve;
  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                  c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  torch::Library& to = *library;
  serve<stock_embedding, aten::embedding>(to, "embedding");
  serve<stock_embedding_backward, aten::embedding_dense_backward>(to, "embedding_backward");
  serve<stock_embedding_renorm, aten::embedding_renorm_>(to, "embedding_renorm");
  serve<stock_embedding_bag<true>, aten::_embedding_bag>(to, "embedding_bag");
  serve<stock_embedding_bag<false>, aten::_embedding_bag_forward_only>(to, "embedding_bag");
  serve<stock_bag_backward, aten::_embedding_bag_backward>(to, "embedding_bag_backward");
  serve<stock_sample_weights_backward, aten::_embedding_bag_per_sample_weights_backward>(
      to, "embedding_bag_backward");
  serve<stock_gather, aten::gather, aten::gather_out>(to, "gather");
  serve<stock_index_select, aten::index_select, aten::index_select_out>(to, "index_select");
  serve<stock_index, aten::index_Tensor, aten::index_Tensor_out>(to, "index");
  serve<stock_scatter_add, aten::scatter_add, aten::scatter_add_, aten::scatter_add_out>(to, "scatter_add");
  serve<stock_index_add, aten::index_add, aten::index_add_, aten::index_add_out>(to, "index_add");
  serve<stock_index_put, aten::_index_put_impl_>(to, "index_put");
  serve<stock_scatter_reduce, aten::scatter_reduce_two, aten::scatter_reduce__two,
        aten::scatter_reduce_two_out>(to, "scatter_reduce");
  serve<stock_index_reduce, aten::index_reduce, aten::index_reduce_, aten::index_reduce_out>(to,
                                                                                             "index_reduce");
  serve<stock_scatter, aten::scatter_src, aten::scatter__src, aten::scatter_src_out>(to, "scatter");
  serve<stock_scatter_with, aten::scatter_reduce, aten::scatter__reduce, aten::scatter_reduce_out>(to,
                                                                                                   "scatter");
  serve<stock_index_copy, aten::index_copy, aten::index_copy_, aten::index_copy_out>(to, "index_copy");
  serve<stock_take, aten::take, aten::take_out>(to, "take");
  serve<stock_put, aten::put_>(to, "put");
  return library.release();
}

}  // namespace

// The caller serialises these calls. Returns what went wrong, or null.
EMBEDLAB_EXPORT const char* embedlab_switch(bool on) {
  static std::string failure;
  try {
    [[maybe_unused]] static const torch::Library* const library = serve_stock();
    takeover::enabled = on;
    return nullptr;
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
    return failure.c_str();
  }
}

// Reports each count that is not 0. The reason is empty for the calls that we served.
EMBEDLAB_EXPORT void embedlab_coverage(void (*report)(const char* op, const char* reason, int64_t calls),
                                       bool reset) {
  for (takeover::Op& op : takeover::ops) {
    for (size_t reason = 0; reason < std::size(kReasons); ++reason) {
      if (const int64_t count = reset ? op.calls[reason].exchange(0) : op.calls[reason].load())
        report(op.label, kReasons[reason], count);
    }
  }
  if (const int64_t count = reset ? primitive::fused_calls.exchange(0) : primitive::fused_calls.load())
    report("aggregate", "", count);
}

}  // namespace embedlab
