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
};

}  // namespace embedlab::gpu
