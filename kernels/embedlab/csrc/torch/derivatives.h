// The derivative of each primitive, in terms of the others.
//
// pool, spread and dot are the three partial derivatives of one trilinear form, the sum over entries i of
// weights[i] * <table[row of i], grad[bag of i]>. gather and scatter are each other's transpose, and add_at
// is a scatter plus its base. sum_edges and dot_edges are the partial derivatives of such a form too, and a
// maximum differentiates as the mean of the edges that tie for it. So the set is closed, and every order of
// derivative runs in our kernels.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "torch/primitives.h"

namespace embedlab {

enum class Primitive : int64_t { pool, spread, dot, gather, scatter, densify, add_at, sum_edges, dot_edges };

// What a primitive's backward needs. `first` and `second` are its differentiable inputs, in schema order;
// each is kept only if the other's gradient is wanted.
enum Slot { kFirst, kSecond, kIndices, kOffsets, kClip, kSent, kReceived, kSlots };
constexpr Slot kSenders = kIndices, kReceivers = kOffsets, kScales = kClip;
using Slots = std::array<Tensor, kSlots>;

struct Settings {
  Primitive primitive;
  int64_t padding_or_dim, flags;
  std::vector<c10::SymInt> first_shape;
  double alpha = 1;
};

// A sparse upstream gradient as a dense one. It is differentiable itself, so autograd.cpp defines it.
Tensor densified(const Tensor& grad);

inline OptionalTensor optional(const Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

// The calls that can be made on the edges, and the ties, in a primitive's slots.
struct SavedEdges {
  const Slots& slots;
  int64_t flags;

  Tensor sum(const Tensor& values, const Tensor& weights, c10::SymInt rows) const {
    return op::sum_edges(values, optional(weights), slots[kSenders], slots[kReceivers],
                         optional(slots[kSent]), optional(slots[kReceived]), optional(slots[kScales]), rows,
                         flags & kScalesReceived);
  }
  // From the receivers back to the senders.
  Tensor reversed_sum(const Tensor& values, const Tensor& weights, c10::SymInt rows) const {
    return op::sum_edges(values, optional(weights), slots[kReceivers], slots[kSenders],
                         optional(slots[kReceived]), optional(slots[kSent]), optional(slots[kScales]), rows,
                         ~flags & kScalesReceived);
  }
  Tensor dot(const Tensor& values, const Tensor& grad, c10::SymInt heads) const {
    return op::dot_edges(values, grad, slots[kSenders], slots[kReceivers], optional(slots[kSent]),
                         optional(slots[kReceived]), optional(slots[kScales]), heads,
                         flags & kScalesReceived);
  }

  // For a mean, divides each receiver's row by its number of terms.
  Tensor per_term(const Tensor& sums) const {
    if (!(flags & kMean)) return sums;
    const Tensor &receivers = slots[kReceivers], &sent = slots[kSent];
    const at::ScalarType wide = c10::promoteTypes(sums.scalar_type(), at::kFloat);
    const c10::SymInt rows = sums.sym_size(0);
    Tensor counts;
    if (sent.defined()) {
      counts = sum(sent.new_ones({}).expand_as(sent), Tensor(), rows).to(wide);
    } else {
      const Tensor ones = receivers.new_ones({}, wide).expand_as(receivers);
      counts = op::scatter(ones, 0, receivers, {rows}, 0);
      while (counts.dim() < sums.dim()) counts = counts.unsqueeze(1);
    }
    return sums.div(counts.clamp_min(1)).to(sums.scalar_type());
  }
};

inline std::array<Tensor, 2> backward(const Settings& settings, const Slots& saved, const Tensor& given,
                                      std::array<bool, 2> wanted) {
  if (!given.defined()) return {};
  if (settings.primitive == Primitive::densify) return {given, Tensor()};

  const Tensor upstream = densified(given);
  const Tensor &first = saved[kFirst], &second = saved[kSecond], &indices = saved[kIndices];
  const OptionalTensor offsets = optional(saved[kOffsets]), clip = optional(saved[kClip]);
  const int64_t padding = settings.padding_or_dim, dim = padding, flags = settings.flags;
  // The options for a table's gradient belong to that table. They do not pass to a gradient that takes its
  // place.
  const int64_t for_table = flags & kGradFrequency ? (flags & ~kGradFrequency) | kFrequency : flags;
  const int64_t for_gradient = flags & ~(kSparse | kCoalesce | kReadPadding);

  std::array<Tensor, 2> grads;
  switch (settings.primitive) {
    case Primitive::pool:
      if (wanted[0])
        grads[0] = op::spread(upstream, optional(second), indices, offsets, settings.first_shape[0], padding,
                              for_table);
      if (wanted[1]) grads[1] = op::dot(first, upstream, indices, offsets, clip, padding, flags);
      break;
    case Primitive::spread:
      if (wanted[0])
        grads[0] =
            op::pool(upstream, optional(second), indices, offsets, std::nullopt, padding, for_gradient);
      if (wanted[1])
        grads[1] = op::dot(upstream, first, indices, offsets, std::nullopt, padding, for_gradient);
      break;
    case Primitive::dot:
      if (wanted[0])
        grads[0] =
            op::spread(second, upstream, indices, offsets, settings.first_shape[0], padding, for_table);
      if (wanted[1]) grads[1] = op::pool(first, upstream, indices, offsets, clip, padding, flags);
      break;
    case Primitive::gather:
      if (wanted[0]) grads[0] = op::scatter(upstream, dim, indices, settings.first_shape, flags);
      break;
    case Primitive::scatter:
      if (wanted[0]) grads[0] = op::gather(upstream, dim, indices, for_gradient);
      break;
    case Primitive::add_at:
      if (wanted[0]) grads[0] = upstream;
      if (wanted[1]) grads[1] = op::gather(upstream, dim, indices, flags);
      if (wanted[1] && settings.alpha != 1) grads[1] = grads[1].mul(settings.alpha);
      break;
    case Primitive::sum_edges: {
      const SavedEdges edges{saved, flags};
      const Tensor shares = edges.per_term(upstream);
      if (wanted[0]) grads[0] = edges.reversed_sum(shares, second, settings.first_shape[0]);
      if (wanted[1]) grads[1] = edges.dot(first, shares, second.sym_size(1));
      break;
    }
    case Primitive::dot_edges: {
      const SavedEdges edges{saved, flags};
      if (wanted[0]) grads[0] = edges.reversed_sum(second, upstream, settings.first_shape[0]);
      if (wanted[1]) grads[1] = edges.sum(first, upstream, second.sym_size(0));
      break;
    }
    case Primitive::densify: break;
  }
  return grads;
}

}  // namespace embedlab
