// Stock's ops that pick or add along any dimension, in terms of our primitives. An index of whole slices
// becomes an elementwise one that repeats, which the kernels recognise by its strides.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/DimVector.h>
#include <ATen/core/List.h>
#include <ATen/core/ivalue.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/index_add.h>
#include <ATen/ops/index_meta_dispatch.h>
#include <ATen/ops/index_select.h>
#include <c10/util/Exception.h>

#include <algorithm>

#include "torch/folded.h"
#include "torch/outcome.h"
#include "torch/primitives.h"

namespace embedlab::stock {

// The axis that `dim` names, or -1.
inline int64_t axis_of(const c10::IValue& dim, const Tensor& tensor) {
  const int64_t rank = std::max<int64_t>(tensor.dim(), 1), given = dim.toInt();
  return given < -rank || given >= rank ? -1 : (given + rank) % rank;
}

inline Tensor repeated(const Tensor& index, const Tensor& self, int64_t dim) {
  at::DimVector sizes(self.sizes()), strides(self.dim(), 0);
  sizes[dim] = index.numel();
  strides[dim] = index.dim() == 1 ? index.stride(0) : 1;
  return (index.dim() > 1 ? index.contiguous() : index).as_strided(sizes, strides);
}

// Whether `index` has `tensor`'s rank and is no larger, but for the axis `along`.
inline bool fits(const Tensor& index, const Tensor& tensor, int64_t along) {
  const at::IntArrayRef extents = at_least_1d(index.sizes()), shape = at_least_1d(tensor.sizes());
  if (extents.size() != shape.size()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (int64_t(axis) != along && extents[axis] > shape[axis]) return false;
  }
  return true;
}

// Stock's error for a bad index in index_select or index_add is an IndexError or a RuntimeError, by shape and
// dtype. So stock is asked to raise it. Our kernels have changed nothing by then.
template <class Ours, class Stock>
Outcome with_stock_error(Ours&& ours, Stock&& stock) {
  try {
    return ours();
  } catch (const c10::IndexError&) {
    stock();
    throw;
  }
}

// ---- x[idx]

// The one integer tensor of a subscript.
struct Subscript {
  Reason reason = Reason::none;
  Tensor index;
  int64_t dim = 0;

  Subscript(const Tensor& self, const c10::IValue& list) {
    const c10::ArrayRef<c10::IValue> items = list.toListRef();
    int tensors = 0;
    for (size_t k = 0; k < items.size(); ++k) {
      if (!items[k].isTensor() || !items[k].toTensor().defined()) continue;
      index = items[k].toTensor();
      dim = k;
      ++tensors;
      // TorchScript's lists hide their tensors from the dispatcher, so any kind can arrive here.
      if (!(index.key_set() & at::kTensorSubclassLike).empty() || index.is_nested())
        reason = Reason::subclass;
      if (index.is_neg()) reason = Reason::unusual;
      if (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte) reason = Reason::mask;
    }
    if (reason != Reason::none) return;
    if (tensors > 1) reason = Reason::several;
    else if (tensors == 0 || int64_t(items.size()) > self.dim() || !is_index_type(index.scalar_type()) ||
             !(index.is_cpu() || index.device() == self.device()))
      reason = Reason::unusual;
    else if (self.numel() == 0 || index.numel() == 0) reason = Reason::empty;
  }

  at::DimVector result_shape(const Tensor& self) const {
    at::DimVector shape(self.sizes().slice(0, dim));
    shape.append(index.sizes().begin(), index.sizes().end());
    shape.append(self.sizes().begin() + dim + 1, self.sizes().end());
    return shape;
  }

  // With negative indices counted from the end. Looking for them on a GPU would mean waiting for it.
  Tensor positions(const Tensor& self) const {
    check_storage(index, "the index");
    const int64_t rows = self.size(dim), lowest = index.is_cpu() ? lowest_index(index) : -1;
    TORCH_CHECK_INDEX(lowest >= -rows, "index ", lowest, " is out of bounds for dimension ", dim,
                      " with size ", rows);
    const Tensor wrapped = lowest < 0 ? index.to(at::kLong).add(index.lt(0), rows) : index;
    return repeated(wrapped.device() == self.device() ? wrapped : wrapped.to(self.device()), self, dim);
  }

  // Stock's result follows the layouts of its inputs, so that a channels-last batch stays one.
  Tensor in_stock_layout(const Tensor& result, const Tensor& self) const {
    if (self.is_contiguous() && index.is_contiguous()) return result;
    const auto meta = [](const Tensor& like, at::ScalarType dtype) {
      return Tensor(at::detail::empty_strided_meta(like.sizes(), like.strides(), dtype));
    };
    c10::List<OptionalTensor> items;
    items.resize(dim);
    items.push_back(meta(index, at::kLong));
    const Tensor wanted = at::meta::index(meta(self, self.scalar_type()), items);
    if (wanted.strides() == result.strides()) return result;
    return result.new_empty_strided(wanted.sizes(), wanted.strides()).copy_(result);
  }
};

// ---- Picking

inline Outcome pick(const Tensor& self, int64_t dim, const Tensor& index, int64_t flags) {
  if (primitive::gather_copies_source(self, dim, index)) return Reason::layout;
  return primitive::gather_any_layout(self, dim, index, flags).contiguous();
}

inline Outcome gather(Arguments args) {
  const Tensor &self = args[0].toTensor(), &index = args[2].toTensor();
  const int64_t dim = axis_of(args[1], self);
  if (self.numel() == 0 || index.numel() == 0) return Reason::empty;
  if (dim < 0 || !can_index(index, self) || !fits(index, self, dim)) return Reason::unusual;
  return pick(self, dim, index, 0);
}

inline Reason check_slices(const Tensor& self, int64_t dim, const Tensor& index) {
  if (self.numel() == 0 || index.numel() == 0) return Reason::empty;
  if (self.dim() == 0) return Reason::scalar;
  return dim < 0 || index.dim() > 1 || !can_index(index, self) ? Reason::unusual : Reason::none;
}

inline Outcome index_select(Arguments args) {
  const Tensor &self = args[0].toTensor(), &index = args[2].toTensor();
  const int64_t dim = axis_of(args[1], self);
  if (const Reason reason = check_slices(self, dim, index); reason != Reason::none) return reason;
  return with_stock_error([&] { return pick(self, dim, repeated(index, self, dim), kSlices); },
                          [&] { at::index_select(self, dim, index); });
}

inline Outcome index(Arguments args) {
  const Tensor& self = args[0].toTensor();
  const Subscript subscript(self, args[1]);
  if (subscript.reason != Reason::none) return subscript.reason;
  const Tensor positions = subscript.positions(self);
  if (primitive::gather_copies_source(self, subscript.dim, positions)) return Reason::layout;
  Tensor result = primitive::gather_any_layout(self, subscript.dim, positions, kSubscript);
  if (subscript.index.dim() != 1) result = result.view(subscript.result_shape(self));
  return subscript.in_stock_layout(result, self);
}

// ---- Adding

inline Reason check_sums(const Tensor& self, const Tensor& index, const Tensor& source, bool in_place) {
  if (!can_sum(self)) return Reason::dtype;
  const bool shared =
      in_place && (may_overlap_itself(self) || may_overlap(self, source) || may_overlap(self, index));
  return shared ? Reason::overlap : Reason::none;
}

inline Tensor add(bool in_place, const Tensor& self, const Tensor& terms, int64_t dim, const Tensor& index,
                  double alpha, int64_t flags) {
  if (!in_place) return primitive::add_at(self, terms, dim, index, alpha, flags);
  primitive::add_into(self, terms, dim, index, alpha, flags);
  return self;
}

template <bool InPlace>
Outcome scatter_add(Arguments args) {
  const Tensor &self = args[0].toTensor(), &index = args[2].toTensor(), &source = args[3].toTensor();
  const int64_t dim = axis_of(args[1], self);
  if (self.numel() == 0 || index.numel() == 0) return Reason::empty;
  if (const Reason reason = check_sums(self, index, source, InPlace); reason != Reason::none) return reason;
  if (dim < 0 || !can_index(index, self) || !alike(source, self) || !fits(index, self, dim) ||
      !fits(index, source, -1))
    return Reason::unusual;
  const Tensor terms = source.sizes() == index.sizes() ? source
                       : source.dim() == index.dim()   ? source.as_strided(index.sizes(), source.strides())
                                                       : source.as_strided({}, {}).expand(index.sizes());
  return add(InPlace, self, terms, dim, index, 1, 0);
}

template <bool InPlace>
Outcome index_add(Arguments args) {
  const Tensor &self = args[0].toTensor(), &index = args[2].toTensor(), &source = args[3].toTensor();
  const int64_t dim = axis_of(args[1], self);
  const at::Scalar alpha = args[4].toScalar();
  if (const Reason reason = check_slices(self, dim, index); reason != Reason::none) return reason;
  if (const Reason reason = check_sums(self, index, source, InPlace); reason != Reason::none) return reason;
  const Tensor positions = repeated(index, self, dim);
  if (!alike(source, self) || source.sizes() != positions.sizes() ||
      (alpha.isComplex() && !self.is_complex()))
    return Reason::unusual;
  const auto ours = [&] {
    // These raise, as stock does, if alpha overflows the dtype.
    if (self.scalar_type() == at::kComplexFloat) alpha.toComplexFloat();
    if (self.scalar_type() == at::kComplexHalf) alpha.toComplexHalf();
    if (alpha.isComplex()) return add(InPlace, self, source.mul(alpha), dim, positions, 1, kSlices);
    return add(InPlace, self, source, dim, positions, alpha.toDouble(), kSlices);
  };
  return with_stock_error(ours, [&] { at::index_add(self, dim, index, source, alpha); });
}

inline Outcome index_put(Arguments args) {
  if (!args[3].toBool()) return Reason::assigns;
  const Tensor &self = args[0].toTensor(), &given = args[2].toTensor();
  const Subscript subscript(self, args[1]);
  if (subscript.reason != Reason::none) return subscript.reason;
  if (const Reason reason = check_sums(self, subscript.index, given, true); reason != Reason::none)
    return reason;
  const at::DimVector shape = subscript.result_shape(self);
  const Tensor values = given.dim() == 0 ? given.to(self.device()) : given;
  if (!alike(values, self) || !at::is_expandable_to(values.sizes(), shape)) return Reason::unusual;
  const Tensor positions = subscript.positions(self);
  return add(true, self, values.expand(shape).reshape(positions.sizes()), subscript.dim, positions, 1,
             kSubscript);
}

// ---- The `out` forms, whose last argument it is

template <Handler Functional, Handler InPlace = nullptr>
Outcome with_out(Arguments args) {
  const Tensor &self = args[0].toTensor(), &out = args.back().toTensor();
  const Arguments inputs = args.slice(0, args.size() - 1);
  if constexpr (InPlace != nullptr) {
    if (out.is_same(self)) return InPlace(inputs);
  }
  if (!alike(out, self)) return Reason::unusual;
  const auto shares = [&](const c10::IValue& input) {
    return input.isTensor() && input.toTensor().defined() && out.is_alias_of(input.toTensor());
  };
  bool shared = may_overlap_itself(out);
  for (const c10::IValue& input : inputs)
    shared |= input.isList() ? std::ranges::any_of(input.toListRef(), shares) : shares(input);
  if (shared) return Reason::overlap;
  const Outcome outcome = Functional(inputs);
  if (outcome.reason != Reason::none) return outcome;
  at::native::resize_output(out, outcome.results[0].sizes());
  return Tensor(out.copy_(outcome.results[0]));
}

}  // namespace embedlab::stock
