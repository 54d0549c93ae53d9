// The vectors of a sum along a row, in the lane order of common/order.h.
#pragma once

#include "cpu/simd.h"

namespace embedlab::cpu {

// The vector at `col`, with zeros past the row's end.
template <class T>
EMBEDLAB_INLINE typename Simd<T>::Value load_padded(const RowView<T>& row, int64_t col, int64_t cols) {
  if (col + Simd<T>::kWidth <= cols) return row.template load<Simd<T>>(col);
  typename Simd<T>::Value value{};
  for (int k = 0; col + k < cols; ++k) value[k] = row.template load<Scalar<T>>(col + k);
  return value;
}

template <class Value, int Count>
EMBEDLAB_INLINE auto merge_lanes(Value (&lanes)[Count]) {
  EMBEDLAB_UNROLL
  for (int step = Count / 2; step > 0; step /= 2) {
    EMBEDLAB_UNROLL
    for (int k = 0; k < step; ++k) lanes[k] += lanes[k + step];
  }
  const Value v = lanes[0];
  if constexpr (Count == 4) {
    const auto half = Vector<float, 4>{v[0], v[1], v[2], v[3]} + Vector<float, 4>{v[4], v[5], v[6], v[7]};
    return (half[0] + half[2]) + (half[1] + half[3]);
  } else {
    return (v[0] + v[2]) + (v[1] + v[3]);
  }
}

}  // namespace embedlab::cpu
