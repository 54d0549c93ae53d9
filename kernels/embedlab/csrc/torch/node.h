// The one autograd Node behind every primitive. Only this file and accumulation.h use torch's internal graph
// API.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torch/accumulation.h"
#include "torch/derivatives.h"

namespace embedlab {

class Backward final : public torch::autograd::Node {
  using variable_list = torch::autograd::variable_list;

 public:
  Backward(Settings settings, const Slots& inputs)
      : Node(torch::autograd::collect_next_edges(inputs[kFirst], inputs[kSecond])),
        settings_(std::move(settings)) {
    saved_.reserve(kSlots);
    for (int slot = 0; slot < kSlots; ++slot) {
      const bool multiplies = settings_.primitive != Primitive::add_at;
      const bool needed =
          slot > kSecond || (multiplies && (should_compute_output(1 - slot) ||
                                            (slot == kSecond && settings_.primitive != Primitive::dot)));
      saved_.emplace_back(needed ? inputs[slot] : Tensor(), /*is_output=*/false);
    }
  }

  std::string name() const override {
    static const char* const names[] = {"Pool",    "Spread", "Dot",      "Gather",  "Scatter",
                                        "Densify", "AddAt",  "SumEdges", "DotEdges"};
    return std::string("Embedlab") + names[int(settings_.primitive)] + "Backward";
  }

  // Whether a gradient that it sends as touched parts lists rows, as opposed to elements.
  bool sends_rows() const { return settings_.primitive == Primitive::pool; }
  bool is_always_sparse() const { return settings_.flags & kSparse; }

  variable_list apply(variable_list&& upstream) override {
    std::lock_guard<std::mutex> lock(mutex_);
    const Slots saved = unpack();
    Settings settings = settings_;
    settings.flags &= ~kAccumulate;
    if (settings_.flags & kAccumulate && upstream[0].defined() &&
        may_send_touched_rows(*this, upstream[0], saved[kIndices]))
      settings.flags |= kSparse | kCoalesce;
    auto [first, second] = backward(settings, saved, upstream[0], wanted());
    return {std::move(first), std::move(second)};
  }

  void release_variables() override {
    std::lock_guard<std::mutex> lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    args.collect(saved_, /*is_output=*/false);
    args.collect(settings_.first_shape);
    args.collect(settings_.alpha);
    for (const int64_t value : {int64_t(settings_.primitive), settings_.padding_or_dim, settings_.flags})
      args.collect(value);
  }

  variable_list apply_with_saved(const variable_list& upstream,
                                 torch::dynamo::autograd::SwapSavedVariables& swap) override {
    namespace compiled = torch::dynamo::autograd;
    swap.before(saved_);
    swap.before(settings_.first_shape);
    compiled::PackedArgs args;
    std::vector<at::TypePtr> schema;
    const auto pack = [&]<class Value>(const Value& value) {
      args.pack(value);
      schema.push_back(compiled::IValuePacker<Value>::packed_type());
    };
    for (const Tensor& tensor : unpack()) pack(optional(tensor));
    for (const int64_t value : {int64_t(settings_.primitive), settings_.padding_or_dim, settings_.flags})
      pack(value);
    pack(settings_.first_shape);
    pack(settings_.alpha);
    pack(wanted());

    const auto& python = compiled::getPyCompilerInterface();
    const std::string bound =
        python->bind_function(swap.get_py_compiler(), name(), apply_packed, schema,
                              /*is_custom_function=*/true, /*is_traceable=*/!(settings_.flags & kSparse));
    const auto metadata =
        compiled::IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
            compiled::get_input_metadata(next_edges()));
    variable_list grads = python->call_function(swap.get_py_compiler(), "apply_functional", bound, upstream,
                                                args.vec(), metadata);
    swap.after(saved_);
    swap.after(settings_.first_shape);
    return grads;
  }

 private:
  static variable_list apply_packed(const variable_list& upstream, const std::vector<c10::IValue>& values) {
    torch::dynamo::autograd::PackedArgs args(values);
    Slots saved;
    for (Tensor& tensor : saved) tensor = args.unpack<OptionalTensor>().value_or(Tensor());
    const Settings settings{Primitive(args.unpack<int64_t>()), args.unpack<int64_t>(), args.unpack<int64_t>(),
                            args.unpack<std::vector<c10::SymInt>>(), args.unpack<double>()};
    const auto grads = backward(settings, saved, upstream[0], args.unpack<std::array<bool, 2>>());
    return {grads[0], grads[1]};
  }

  Slots unpack() const {
    Slots tensors;
    for (int slot = 0; slot < kSlots; ++slot) tensors[slot] = saved_[slot].unpack();
    return tensors;
  }

  std::array<bool, 2> wanted() const {
    return {task_should_compute_output(0), task_should_compute_output(1)};
  }

  Settings settings_;
  std::vector<torch::autograd::SavedVariable> saved_;
};

inline bool needs_history(const Tensor& first, const Tensor& second = {}) {
  return torch::autograd::compute_requires_grad(first, second);
}

// Makes `out` the result of `primitive` on `inputs` in the autograd graph. It is a template because torch's
// pointer to a Node is a shared_ptr in some releases and an intrusive_ptr in others.
template <class Pointer = decltype(torch::autograd::Edge::function)>
void record(const Tensor& out, Primitive primitive, const Slots& inputs, int64_t padding_or_dim,
            int64_t flags, double alpha = 1) {
  if (!needs_history(inputs[kFirst], inputs[kSecond])) return;
  auto node = std::make_unique<Backward>(
      Settings{primitive, padding_or_dim, flags, inputs[kFirst].sym_sizes().vec(), alpha}, inputs);
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    // deleteNode frees a long graph without recursion.
    torch::autograd::set_history(out, Pointer(node.release(), [](auto* dying) { deleteNode(dying); }));
  } else {
    torch::autograd::set_history(out, Pointer(std::unique_ptr<torch::autograd::Node>(std::move(node))));
  }
}

}  // namespace embedlab
