// Launching a kernel, and turning a thread's number into coordinates.
//
// Most kernels give each thread one vector of columns of one work item, numbered columns first. Narrow rows
// then share a warp, wide ones span several, no width leaves lanes idle and no thread waits for another.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "common/order.h"
#include "cuda/platform.cuh"
#include "cuda/tuning.h"

// The second bound caps a thread at 128 registers.
#define EMBEDLAB_KERNEL __global__ __launch_bounds__(kMaxThreads, 2)
#define EMBEDLAB_DEVICE __device__ __forceinline__

namespace embedlab::gpu {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr int64_t kMaxCount = 0x7fffffff;

// Positions are 32-bit with a bit to spare, so adding a window or a chunk to one cannot wrap.
inline uint32_t checked_count(int64_t count, const char* what) {
  if (count <= kMaxCount) return uint32_t(count);
  throw std::length_error("embedlab: on CUDA one call takes at most " + std::to_string(kMaxCount) + " " +
                          what + ", but this one has " + std::to_string(count) + "; split the input");
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

inline Grid grid_of(int64_t threads) { return {ceil_div(threads, tuning.threads), int(tuning.threads)}; }

template <class Kernel, class... Arguments>
void launch(const char* name, Kernel kernel, const Grid& grid, const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  start_kernel(name, kernel, checked_count(grid.blocks, "thread blocks"), grid.threads, grid.shared_bytes,
               arguments...);
}

EMBEDLAB_DEVICE int64_t thread_number() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// The u-th of the `each` items of a thread in the given block. Neighbouring threads get neighbouring items.
template <class I = int64_t>
EMBEDLAB_DEVICE I item_number(unsigned block, int each, int u) {
  return (I(block) * each + u) * blockDim.x + threadIdx.x;
}

template <class T>
EMBEDLAB_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}

// Division by multiplication (Granlund and Montgomery), exact while the dividend's top bit is clear.
template <class I>
struct Divisor {
  I value = 1, magic = 1;
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(I(std::max<int64_t>(divisor, 1))), shift(bits_for(value)) {
    using Wide = unsigned __int128;
    magic = I((((Wide(1) << shift) - value) << (8 * sizeof(I))) / value + 1);
  }

  struct Result {
    I quotient, remainder;
  };

  EMBEDLAB_DEVICE Result divide(I n) const {
    I high;
    if constexpr (sizeof(I) == 4) high = __umulhi(n, magic);
    else high = __umul64hi(n, magic);
    const I quotient = (high + n) >> shift;
    return {quotient, n - quotient * value};
  }
};

// One vector of one work item.
struct Cell {
  int64_t item, vector;
};

// A table of `items` x `vectors` cells.
struct Cells {
  int64_t count;
  Divisor<uint64_t> vectors;

  Cells(int64_t items, int64_t vectors) : count(items * vectors), vectors(vectors) {}

  EMBEDLAB_DEVICE Cell operator[](int64_t number) const {
    const auto [item, vector] = vectors.divide(number);
    return {int64_t(item), int64_t(vector)};
  }
};

template <class I>
struct Point {
  I outer, along, inner;
};

// Splits a flat position in an (outer, along, inner) array.
template <class I>
struct Axes {
  Divisor<I> along, inner;

  Axes(int64_t along, int64_t inner) : along(along), inner(inner) {}

  EMBEDLAB_DEVICE Point<I> operator[](I position) const {
    const auto [line, c] = inner.divide(position);
    const auto [o, j] = along.divide(line);
    return {o, j, c};
  }
};

template <class I>
struct Strides {
  I outer, along, inner;

  template <class J>
  EMBEDLAB_INLINE I operator()(const Point<J>& p) const {
    return I(p.outer) * outer + I(p.along) * along + I(p.inner) * inner;
  }
};

// The stride of an axis of one element is arbitrary, and must not spoil an alignment.
template <class Strided>
Strides<int64_t> strides_of(const Strided& array, int64_t outer, int64_t along, int64_t inner) {
  return {outer > 1 ? array.outer_stride : 0, along > 1 ? array.along_stride : 0,
          inner > 1 ? array.inner_stride : 0};
}

}  // namespace embedlab::gpu
