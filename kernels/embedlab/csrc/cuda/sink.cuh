// Adding finished sums into existing values. Each element has one sum, so one thread reads and writes it.
#pragma once

#include "cuda/vectors.cuh"

namespace embedlab::gpu {

struct Sink {
  Addend into{};            // null data: the kernel overwrites its own output instead
  Divisor<uint64_t> width;  // the targets in one row: 1 where a target is a whole row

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
    const Matrix existing{into.data, terms.dtype, terms.element_size, 0, terms.cols, into.row_stride, 1};
    return std::min(gpu::vector_bytes(terms), gpu::vector_bytes(existing));
  }
};

}  // namespace embedlab::gpu
