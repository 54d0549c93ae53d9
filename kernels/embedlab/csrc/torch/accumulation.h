// When a table's gradient may come as its touched rows alone, for autograd to add into a dense `.grad`.
//
// Whatever else could see that gradient would find it sparse, so then it stays dense.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>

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

// Autograd adds up what all users of a table send, before any of it reaches `.grad`.
//
// On CUDA it would add two sparse gradients' common rows atomically, and a sparse one into a dense one
// without regard to that one's strides. On a CPU it merges two sparse ones only if they are alike, and not in
// float16.
template <class Lookup>
bool adds_up_safely(const Lookup& lookup, const torch::autograd::Node* accumulator, const Tensor& sums) {
  const auto is_harmless = [&](const torch::autograd::Node* node) {
    const auto shares = [&](const auto& edge) { return edge.function.get() == accumulator; };
    if (node == &lookup || std::ranges::none_of(node->next_edges(), shares)) return true;
    const auto* const other = dynamic_cast<const Lookup*>(node);
    return sums.is_cpu() &&
           (!other || (other->sends_rows() && lookup.sends_rows() && sums.scalar_type() != at::kHalf));
  };
  return (sums.is_cpu() || sums.is_contiguous()) &&
         std::ranges::all_of(*torch::autograd::get_current_graph_task_nodes_in_graph(), is_harmless);
}

template <class Lookup>
bool may_send_touched_rows(Lookup& lookup, const Tensor& upstream, const Tensor& indices) {
  auto* const accumulator =
      dynamic_cast<torch::autograd::AccumulateGrad*>(lookup.next_edge(0).function.get());
  if (!accumulator || !will_accumulate(accumulator)) return false;
  const bool watched = at::GradMode::is_enabled() || torch::autograd::AnomalyMode::is_enabled() ||
                       !lookup.post_hooks().empty() || !accumulator->pre_hooks().empty() ||
                       !accumulator->tensor_pre_hooks().empty();
  const Tensor& sums = accumulator->variable.grad();
  if (watched || !sums.defined() || sums.layout() != at::kStrided || sums.dim() == 0 ||
      at::isTensorSubclassLike(sums) || at::isTensorSubclassLike(upstream))
    return false;
  return sums.numel() >= kElementsPerIndex * indices.numel() && adds_up_safely(lookup, accumulator, sums);
}

}  // namespace embedlab
