// The dot product of two rows, in the shared lane order.
#pragma once

#include "cpu/lane_sums.h"
#include "cpu/memory.h"

namespace embedlab::cpu {

template <class T>
EMBEDLAB_INLINE Acc<T> dot_product(const RowView<T>& a, const RowView<T>& b, int64_t cols) {
  constexpr int kWidth = Simd<T>::kWidth;
  typename Simd<T>::Value lanes[kLanes / kWidth] = {};
  for (int64_t c = 0; c < cols; c += kLanes) {
    EMBEDLAB_UNROLL
    for (int k = 0; k < kLanes / kWidth; ++k) {
      const int64_t col = c + k * kWidth;
      if (col < cols) lanes[k] = Simd<T>::fma(load_padded(a, col, cols), load_padded(b, col, cols), lanes[k]);
    }
  }
  return merge_lanes(lanes) + Acc<T>(0);
}

// The same for contiguous rows of whole vectors, which is most of them. It prefetches the row at `coming`.
template <class T>
EMBEDLAB_INLINE Acc<T> dot_product(const T* a, const T* b, int64_t cols, uintptr_t coming) {
  using Lanes = Simd<T>;
  typename Lanes::Value lanes[kLanes / Lanes::kWidth] = {};
  const auto fold = [&](int64_t count) EMBEDLAB_LAMBDA {
    EMBEDLAB_UNROLL
    for (int k = 0; k < kLanes / Lanes::kWidth; ++k) {
      const int col = k * Lanes::kWidth;
      if (col < count) lanes[k] = Lanes::fma(Lanes::load(a + col), Lanes::load(b + col), lanes[k]);
    }
  };
  for (; cols >= kLanes; cols -= kLanes, a += kLanes, b += kLanes, coming += kLanes * sizeof(T)) {
    EMBEDLAB_UNROLL
    for (size_t byte = 0; byte < kLanes * sizeof(T); byte += kLine) prefetch(coming + byte);
    fold(kLanes);
  }
  if (cols) prefetch_span(coming, cols * sizeof(T)), fold(cols);
  return merge_lanes(lanes) + Acc<T>(0);
}

}  // namespace embedlab::cpu
