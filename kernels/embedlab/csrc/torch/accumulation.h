// When a table's gradient may come as its touched rows alone, for autograd to add into a dense `.grad`.
//
// Whatever else could see that gradient would find it sparse, so then it stays dense.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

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

// On CUDA torch joins two sparse gradients end to end, and later adds the repeated rows atomically.
template <class Lookup>
bool is_only_lookup_into(const torch::autograd::Node* accumulator) {
  return std::ranges::count_if(*torch::autograd::get_current_graph_task_nodes_in_graph(), [&](auto* node) {
           return dynamic_cast<const Lookup*>(node) && node->next_edge(0).function.get() == accumulator;
         }) == 1;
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
  return sums.numel() >= kElementsPerIndex * indices.numel() &&
         (sums.is_cpu() || is_only_lookup_into<Lookup>(accumulator));
}

}  // namespace embedlab
