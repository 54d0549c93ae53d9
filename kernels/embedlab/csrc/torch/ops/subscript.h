// x[index] and index_put with one integer tensor, which only enable() serves.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/DimVector.h>
#include <ATen/core/List.h>
#include <ATen/ops/index_meta_dispatch.h>
#include <c10/util/Exception.h>

#include "torch/ops/add.h"

namespace embedlab {

struct Subscript {
  Reason reason = Reason::none;
  Tensor index;
  int64_t dim = 0;

  Subscript(const Tensor& self, const c10::List<OptionalTensor>& items) {
    int tensors = 0;
    for (size_t k = 0; k < items.size(); ++k) {
      const OptionalTensor item = items.get(k);
      if (!present(item)) continue;
      index = *item;
      dim = k;
      ++tensors;
      // TorchScript's lists hide their tensors from the dispatcher, so any kind can arrive here.
      if (!(index.key_set() & at::kTensorSubclassLike).empty() || index.is_nested())
        reason = Reason::subclass;
      if (index.is_neg()) reason = Reason::refused;
      if (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte) reason = Reason::mask;
    }
    if (reason != Reason::none) return;
    if (tensors > 1) reason = Reason::several;
    else if (tensors == 0 || int64_t(items.size()) > self.dim() || !is_index_type(index.scalar_type()) ||
             !(index.is_cpu() || index.device() == self.device()))
      reason = Reason::refused;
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
    Tensor wrapped = lowest < 0 ? index.to(at::kLong).add(index.lt(0), rows) : index;
    if (wrapped.dim() > 1) wrapped = wrapped.flatten();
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

inline Outcome<> stock_index(const Tensor& self, const c10::List<OptionalTensor>& items, const Tensor& out) {
  const Subscript subscript(self, items);
  if (subscript.reason != Reason::none) return subscript.reason;
  const Tensor positions = subscript.positions(self);
  if (primitive::gather_copies_source(self, subscript.dim, positions)) return Reason::layout;
  Tensor result = primitive::gather_any_layout(self, subscript.dim, positions, kSubscript);
  if (subscript.index.dim() != 1) result = result.view(subscript.result_shape(self));
  return into_stock_out(subscript.in_stock_layout(result, self), out, self, subscript.index);
}

inline Outcome<> stock_index_put(const Tensor& self, const c10::List<OptionalTensor>& items,
                                 const Tensor& given, bool accumulate, bool) {
  if (!accumulate) return Reason::assigns;
  const Subscript subscript(self, items);
  if (subscript.reason != Reason::none) return subscript.reason;
  return stock_add(self, subscript.index, given, self, [&] {
    const at::DimVector shape = subscript.result_shape(self);
    const Tensor values = given.dim() == 0 ? given.to(self.device()) : given;
    EMBEDLAB_REQUIRE(Error, at::is_expandable_to(values.sizes(), shape), "the values do not fit the index");
    const Tensor positions = subscript.positions(self);
    return Addition{values.expand(shape).reshape(positions.sizes()), subscript.dim, positions, 1, kSubscript};
  });
}

}  // namespace embedlab
