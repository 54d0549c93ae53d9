// The derivative of each primitive, in terms of the others.
//
// pool, spread and dot are the three partial derivatives of one trilinear form, the sum over entries i of
// weights[i] * <table[row of i], grad[bag of i]>. gather and scatter are each other's transpose, and add_at
// is a scatter plus its base. So the set is closed, and every order of derivative runs in our kernels.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "torch/primitives.h"

namespace embedlab {

enum class Primitive : int64_t { pool, spread, dot, gather, scatter, densify, add_at };

// What a primitive's backward needs. `first` and `second` are its differentiable inputs, in schema order;
// each is kept only if the other's gradient is wanted.
enum Slot { kFirst, kSecond, kIndices, kOffsets, kClip, kSlots };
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
    case Primitive::densify: break;
  }
  return grads;
}

}  // namespace embedlab
