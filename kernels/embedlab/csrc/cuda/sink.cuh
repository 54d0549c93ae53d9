// Adding finished sums into existing values. Each element has one sum, so one thread reads and writes it.
#pragma once

#include "cuda/vectors.cuh"

namespace embedlab::gpu {

// Planes that share one index are summed as one wide row, a plane after a plane, so that it is sorted once.
struct Planes {
  static constexpr int64_t kWholeRow = int64_t(1) << 62;

  Divisor<uint64_t> cols{kWholeRow};
  int64_t term_stride = 0, sum_stride = 0;  // from one plane to the next

  bool are_several() const { return cols.value != kWholeRow; }

  // Where a column of the wide row lies among the terms, and among the existing values.
  EMBEDLAB_DEVICE int64_t term_offset(int64_t column, int64_t col_stride) const {
    const auto [plane, within] = cols.divide(column);
    return int64_t(plane) * term_stride + int64_t(within) * col_stride;
  }
  EMBEDLAB_DEVICE int64_t sum_offset(int64_t column) const {
    const auto [plane, within] = cols.divide(column);
    return int64_t(plane) * sum_stride + int64_t(within);
  }
};

struct Sink {
  Addend into{};            // null data: the kernel overwrites its own output instead
  Divisor<uint64_t> width;  // the targets in one row: 1 where a target is a whole row
  Planes planes{};

  template <class T>
  EMBEDLAB_DEVICE T* at(int64_t target) const {
    const auto [row, column] = width.divide(target);
    return static_cast<T*>(into.data) + int64_t(row) * into.row_stride + column;
  }

  template <class T>
  EMBEDLAB_DEVICE void add(T* to, Acc<T> sum) const {
    *to = added(*to, sum, Acc<T>(into.alpha));
  }

  // The running kernel writes these values, so they bypass the read-only cache.
  template <class T, int N>
  EMBEDLAB_DEVICE Vector<T, N> load(const T* from) const {
    return {*reinterpret_cast<const typename Vector<T, N>::Bits*>(from)};
  }

  template <class T, int N>
  EMBEDLAB_DEVICE void add(T* to, const Vector<T, N>& old, Acc<T> (&sums)[N]) const {
#pragma unroll
    for (int k = 0; k < N; ++k) sums[k] = fused(Acc<T>(into.alpha), sums[k], old[k]);
    Vector<T, N>::rounded(sums).store(to);
  }

  // The widest access that suits both. A fresh output is aligned as well as any terms; existing values may
  // not be.
  int vector_bytes(const Matrix& terms) const {
    // Only the lowest bit of a stride matters, so one number can stand for all.
    const int64_t strides = into.row_stride | planes.cols.value | planes.term_stride | planes.sum_stride;
    const Matrix existing{into.data, terms.dtype, terms.element_size, 0, terms.cols, strides, 1};
    return std::min(gpu::vector_bytes(terms), gpu::vector_bytes(existing));
  }
};

}  // namespace embedlab::gpu
