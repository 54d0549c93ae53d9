// x[i], x[i, j] and index_put with integer tensors, and take and put_, which only enable() serves.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/DimVector.h>
#include <ATen/core/List.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/index_meta_dispatch.h>
#include <c10/util/Exception.h>
#include <c10/util/SmallVector.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "torch/ops/reduce.h"

namespace embedlab {

// A subscript as a gather: its result is gather(view, dim, positions), in another shape.
struct Selection {
  Tensor view;
  int64_t dim;
  Tensor positions;
};

class Subscript {
 public:
  Reason reason = Reason::none;
  c10::SmallVector<Tensor, 2> indices;

  Subscript(const Tensor& self, const c10::List<OptionalTensor>& items) : self_(self) {
    for (size_t k = 0; k < items.size(); ++k) {
      const OptionalTensor item = items.get(k);
      if (!present(item)) continue;
      const Tensor& index = indices.emplace_back(*item);
      dims_.push_back(k);
      if (const Reason why = why_not(index); why != Reason::none) reason = why;
    }
    if (reason != Reason::none) return;
    if (indices.empty() || int64_t(items.size()) > self.dim() || !broadcast_indices())
      reason = Reason::refused;
    else if (self.numel() == 0 || c10::multiply_integers(index_shape_) == 0) reason = Reason::empty;
  }

  at::DimVector result_shape() const {
    at::DimVector shape;
    for (int64_t axis = 0; axis < self_.dim(); ++axis) {
      if (axis == first_result_axis()) shape.append(index_shape_.begin(), index_shape_.end());
      if (!is_indexed(axis)) shape.push_back(self_.size(axis));
    }
    return shape;
  }

  Selection select() const {
    if (indices.size() > 1) return select_rows();
    const Tensor index = wrapped(0);
    return {self_, dims_[0], repeated(index.dim() > 1 ? index.flatten() : index, self_, dims_[0])};
  }

  // Stock's result follows the layouts of its inputs, so that a channels-last batch stays one.
  Tensor in_stock_layout(const Tensor& result) const {
    // The strides of axes of one element take part too.
    const bool ordered = std::ranges::is_sorted(self_.strides(), std::greater{}) &&
                         std::ranges::is_sorted(indices[0].strides(), std::greater{});
    if (ordered && self_.is_contiguous() && indices_are_alike() && first_result_axis() == dims_[0])
      return result;
    const auto meta = [](const Tensor& like, at::ScalarType dtype) {
      return Tensor(at::detail::empty_strided_meta(like.sizes(), like.strides(), dtype));
    };
    c10::List<OptionalTensor> items;
    items.resize(dims_.back() + 1);
    for (size_t k = 0; k < indices.size(); ++k) items.set(dims_[k], meta(indices[k], at::kLong));
    const Tensor wanted = at::meta::index(meta(self_, self_.scalar_type()), items);
    if (wanted.strides() == result.strides()) return result;
    return result.new_empty_strided(wanted.sizes(), wanted.strides()).copy_(result);
  }

 private:
  Reason why_not(const Tensor& index) const {
    if (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte) return Reason::mask;
    if (index.is_neg()) return Reason::refused;
    // TorchScript's lists hide their tensors from the dispatcher, so any kind can arrive here.
    if (!(index.key_set() & at::kTensorSubclassLike).empty() || index.is_nested()) return Reason::subclass;
    const bool reachable = index.is_cpu() || index.device() == self_.device();
    return is_index_type(index.scalar_type()) && reachable ? Reason::none : Reason::refused;
  }

  bool broadcast_indices() try {
    index_shape_ = indices[0].sizes();
    for (size_t k = 1; k < indices.size(); ++k)
      index_shape_ = at::infer_size_dimvector(index_shape_, indices[k].sizes());
    return true;
  } catch (const c10::Error&) {
    return false;
  }

  bool indices_are_alike() const {
    return std::ranges::all_of(indices, [&](const Tensor& index) {
      return index.is_contiguous() && index.sizes() == at::IntArrayRef(index_shape_);
    });
  }

  bool is_indexed(int64_t axis) const { return std::ranges::count(dims_, axis); }
  // As in NumPy, the indices' shape stands where they do, or first if a slice parts them.
  int64_t first_result_axis() const {
    return dims_.back() - dims_[0] + 1 == int64_t(dims_.size()) ? dims_[0] : 0;
  }

  // With negative indices counted from the end. Looking for them on a GPU would mean waiting for it.
  Tensor wrapped(size_t k) const {
    const Tensor& index = indices[k];
    check_storage(index, "the index");
    const int64_t rows = self_.size(dims_[k]), lowest = index.is_cpu() ? lowest_index(index) : -1;
    TORCH_CHECK_INDEX(lowest >= -rows, "index ", lowest, " is out of bounds for dimension ", dims_[k],
                      " with size ", rows);
    const Tensor result = lowest < 0 ? index.to(at::kLong).add(index.lt(0), rows) : index;
    return result.device() == self_.device() ? result : result.to(self_.device());
  }

  // A gather from one repeated byte checks an index on its own device, and words the error.
  void check_bounds(const Tensor& index, int64_t axis) const {
    at::DimVector shape(axis + 1, 1);
    shape[axis] = index.numel();
    const Tensor line = index.reshape(shape);
    shape[axis] = self_.size(axis);
    primitive::gather(index.new_empty({}, at::kByte).expand(shape), axis, line, kSubscript);
  }

  // Several indices become one, whatever the strides. The tensor's memory is seen as rows that hold its
  // contiguous trailing axes, and each place of the result's other axes gets the number of its row.
  Selection select_rows() const {
    const auto stride = [&](int64_t axis) { return self_.size(axis) > 1 ? self_.stride(axis) : 0; };
    int64_t axes = self_.dim(), width = 1;
    while (axes - 1 > dims_.back() && (stride(axes - 1) == width || self_.size(axes - 1) == 1))
      width *= self_.size(--axes);
    const auto common_stride = [&] {
      int64_t step = 0;
      for (int64_t axis = 0; axis < axes; ++axis) step = std::gcd(step, stride(axis));
      return step ? step : width;
    };
    if (common_stride() < width) {  // such rows would overlap
      axes = self_.dim();
      width = 1;
    }

    const int64_t step = common_stride();
    int64_t rows = 1;
    at::DimVector weights;  // of each axis's coordinate in the number of a row
    for (int64_t axis = 0; axis < axes; ++axis)
      rows += (self_.size(axis) - 1) * weights.emplace_back(stride(axis) / step);
    const bool plain = self_.is_cpu() && axes == int64_t(indices.size()) && indices_are_alike();
    const Tensor keys = plain ? plain_row_numbers(weights) : row_numbers(weights).flatten();
    const Tensor view =
        width == 1 ? self_.as_strided({rows}, {step}) : self_.as_strided({rows, width}, {step, 1});
    return {view, 0, repeated(keys, view, 0)};
  }

  // Where each axis has an index, on a CPU. torch's ops would cost a small call three times what stock takes.
  Tensor plain_row_numbers(at::IntArrayRef weights) const {
    const int64_t count = indices[0].numel();
    const Tensor keys = at::detail::empty_cpu({count}, at::kLong);
    int64_t* const numbers = keys.mutable_data_ptr<int64_t>();
    std::fill_n(numbers, count, 0);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Tensor& index = indices[axis];
      check_storage(index, "the index");
      const auto add = [=, size = self_.size(axis), weight = weights[axis]](const auto* values) {
        for (int64_t i = 0; i < count; ++i) {
          const int64_t value = values[i], place = value < 0 ? value + size : value;
          TORCH_CHECK_INDEX(uint64_t(place) < uint64_t(size), "index ", int64_t(values[i]),
                            " is out of bounds for dimension ", size_t(axis), " with size ", int64_t(size));
          numbers[i] += place * weight;
        }
      };
      index.scalar_type() == at::kLong ? add(index.const_data_ptr<int64_t>())
                                       : add(index.const_data_ptr<int32_t>());
    }
    return keys;
  }

  Tensor row_numbers(at::IntArrayRef weights) const {
    Tensor keys = self_.new_zeros({}, at::kLong);
    int64_t behind = 0;  // the result's axes that follow the next one to be added
    const auto add = [&](const Tensor& coordinates, int64_t axis) {
      at::DimVector shape(coordinates.sizes());
      shape.append(behind, 1);
      keys = keys.add(coordinates.to(at::kLong).view(shape), weights[axis]);
    };
    for (int64_t axis = int64_t(weights.size()) - 1; axis >= 0; --axis) {
      if (!is_indexed(axis)) {
        add(at::arange(self_.size(axis), keys.options()), axis);
        ++behind;
      }
      if (axis != first_result_axis()) continue;
      for (size_t k = 0; k < indices.size(); ++k) {
        const Tensor index = wrapped(k);
        check_bounds(index, dims_[k]);
        add(index, dims_[k]);
      }
      behind += index_shape_.size();
    }
    return keys;
  }

  const Tensor& self_;
  at::DimVector dims_, index_shape_;
};

inline Outcome<> stock_index(const Tensor& self, const c10::List<OptionalTensor>& items, const Tensor& out) {
  const Subscript subscript(self, items);
  if (subscript.reason != Reason::none) return subscript.reason;
  const auto is_out = [&](const Tensor& index) { return out.defined() && out.is_alias_of(index); };
  if (std::ranges::any_of(subscript.indices, is_out)) return Reason::overlap;
  const auto [view, dim, positions] = subscript.select();
  if (primitive::gather_copies_source(view, dim, positions)) return Reason::layout;
  Tensor result = primitive::gather_any_layout(view, dim, positions, kSubscript);
  if (const at::DimVector shape = subscript.result_shape(); result.sizes() != at::IntArrayRef(shape))
    result = result.view(shape);
  return into_stock_out(subscript.in_stock_layout(result), out, self);
}

inline Outcome<> stock_index_put(const Tensor& self, const c10::List<OptionalTensor>& items,
                                 const Tensor& given, bool accumulate, bool) {
  const Subscript subscript(self, items);
  if (subscript.reason != Reason::none) return subscript.reason;
  if (accumulate && !can_sum(self)) return Reason::dtype;
  const auto is_shared = [&](const Tensor& other) { return may_overlap(self, other); };
  if (may_overlap_itself(self) || is_shared(given) || std::ranges::any_of(subscript.indices, is_shared))
    return Reason::overlap;
  const at::DimVector shape = subscript.result_shape();
  if (!at::is_expandable_to(given.sizes(), shape)) return Reason::refused;
  const auto [view, dim, positions] = subscript.select();
  const Tensor values = given.dim() == 0 ? given.to(self.device()) : given;
  const Tensor terms = values.sizes() == positions.sizes() && values.sizes() == at::IntArrayRef(shape)
                           ? values
                           : values.expand(shape).reshape(positions.sizes());
  if (accumulate) primitive::add_into(view, terms, dim, positions, 1, kSubscript);
  else primitive::choose_into(view, terms, dim, positions, Choice::last, false, kSubscript);
  return self;
}

inline c10::List<OptionalTensor> only(const Tensor& index) { return c10::List<OptionalTensor>({index}); }

inline Tensor flat(const Tensor& tensor) { return tensor.dim() == 1 ? tensor : tensor.flatten(); }

inline bool is_flat_index(const Tensor& index, const Tensor& self) {
  return index.scalar_type() == at::kLong && index.device() == self.device();
}

inline Outcome<> stock_take(const Tensor& self, const Tensor& index, const Tensor& out) {
  if (!is_flat_index(index, self)) return Reason::refused;
  if (!self.is_contiguous()) return Reason::layout;
  return with_stock_error([&] { return stock_index(flat(self), only(index.contiguous()), out); },
                          [&] { self.take(index); });
}

inline Outcome<> stock_put(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  if (!is_flat_index(index, self) || source.device() != self.device() || source.numel() != index.numel())
    return Reason::refused;
  if (may_overlap_itself(self) || may_overlap(self, source) || may_overlap(self, index))
    return Reason::overlap;
  const Tensor dense = self.contiguous();
  const Outcome<> outcome = with_stock_error(
      [&] { return stock_index_put(flat(dense), only(flat(index)), flat(source), accumulate, false); },
      [&] { self.take(index); });
  if (std::holds_alternative<Tensor>(outcome) && !dense.is_same(self)) self.copy_(dense);
  return outcome;
}

}  // namespace embedlab
