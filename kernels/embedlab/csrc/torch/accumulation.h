// When a table's gradient may come as its touched rows alone, for autograd to add into a dense `.grad`.
//
// Whatever else could see that gradient would find it sparse, so then it stays dense.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>
#include <string>

#include "torch/call.h"

namespace embedlab {

// Sorting one index costs about as much as zeroing and adding this many elements of a dense gradient.
constexpr int64_t kElementsPerIndex = 16;

// True under `backward`, and false under `autograd.grad`, which hands the gradient to its caller.
inline bool will_accumulate(torch::autograd::Node* accumulator) {
  const auto* plan = torch::autograd::get_current_graph_task_exec_info();
  if (!plan || plan->empty()) return plan;
  const auto entry = plan->find(accumulator);
  return entry != plan->end() && entry->second.needed_ && !entry->second.captures_;
}

// Whether `test` holds for every node of the running backward that sends a gradient to `node`.
template <class Test>
bool all_senders(const torch::autograd::Node* node, Test test) {
  const auto leads_there = [&](const auto& edge) { return edge.function.get() == node; };
  return std::ranges::all_of(*torch::autograd::get_current_graph_task_nodes_in_graph(), [&](auto* sender) {
    return std::ranges::none_of(sender->next_edges(), leads_there) || test(sender);
  });
}

// Any node may send a sparse gradient, for all that one can tell. So this knows only the nodes of a tied
// head: a product, behind any transposes and casts.
inline bool sends_dense(torch::autograd::Node* node) {
  if (!node->post_hooks().empty()) return false;
  const std::string name = node->name();
  if (name == "MmBackward0" || name == "AddmmBackward0") return true;
  const bool passes_on = name == "TBackward0" || name == "TransposeBackward0" || name == "PermuteBackward0" ||
                         name == "ToCopyBackward0";
  return passes_on && node->pre_hooks().empty() && node->tensor_pre_hooks().empty() &&
         all_senders(node, sends_dense);
}

// Autograd adds up what all users of a table send, before any of it reaches `.grad`.
//
// If another sent a sparse gradient, that sum would stay sparse and round differently. On CUDA autograd would
// add two sparse gradients' common rows atomically, and a sparse one into a dense one without regard to that
// one's strides. On a CPU it merges two sparse ones only if they are alike, and not in float16.
template <class Lookup>
bool adds_up_safely(const Lookup& lookup, const torch::autograd::Node* accumulator, const Tensor& sums) {
  const auto is_harmless = [&](torch::autograd::Node* node) {
    if (node == &lookup) return true;
    if (!sums.is_cpu()) return false;
    const auto* const other = dynamic_cast<const Lookup*>(node);
    if (!other) return sends_dense(node);
    return !other->is_always_sparse() && other->post_hooks().empty() && other->sends_rows() &&
           lookup.sends_rows() && sums.scalar_type() != at::kHalf;
  };
  return (sums.is_cpu() || sums.is_contiguous()) && all_senders(accumulator, is_harmless);
}

// A hook on the accumulator is shown the gradient that came in. DDP's is a C++ lambda that reads only
// `.grad`.
inline bool has_curious_hook(torch::autograd::Node& accumulator) {
  const auto is_lambda = [](const auto& hook) {
    return dynamic_cast<const torch::autograd::utils::LambdaPostHook*>(hook.get()) != nullptr;
  };
  return !accumulator.pre_hooks().empty() || !accumulator.tensor_pre_hooks().empty() ||
         !std::ranges::all_of(accumulator.post_hooks(), is_lambda);
}

template <class Lookup>
bool may_send_touched_rows(Lookup& lookup, const Tensor& upstream, const Tensor& indices) {
  auto* const accumulator =
      dynamic_cast<torch::autograd::AccumulateGrad*>(lookup.next_edge(0).function.get());
  if (!accumulator || !will_accumulate(accumulator)) return false;
  const bool watched = at::GradMode::is_enabled() || torch::autograd::AnomalyMode::is_enabled() ||
                       !lookup.post_hooks().empty() || has_curious_hook(*accumulator);
  const Tensor& sums = accumulator->variable.grad();
  if (watched || !sums.defined() || sums.layout() != at::kStrided || sums.dim() == 0 ||
      at::isTensorSubclassLike(sums) || at::isTensorSubclassLike(upstream))
    return false;
  return sums.numel() >= kElementsPerIndex * indices.numel() && adds_up_safely(lookup, accumulator, sums);
}

}  // namespace embedlab
