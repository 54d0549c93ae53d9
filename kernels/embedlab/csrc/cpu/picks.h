// Reading a gather's index.
#pragma once

#include "cpu/indices.h"

namespace embedlab::cpu {

// Gives a valid row, or -1 where the index names nothing.
struct PickCheck {
  IndexGuard::Check check;
  bool skip_empty;

  EMBEDLAB_INLINE int64_t operator()(int64_t index) const {
    if (__builtin_expect(uint64_t(index) < check.bound, 1)) return index;
    if (!skip_empty || index != -1) check(index);
    return -1;
  }
};

inline int64_t element_count(const Picks& picks) { return picks.outer * picks.count * picks.inner; }

// Whether the index is the same along each contiguous row of `operand`, so that the row kernels apply.
inline bool picks_rows(const Picks& picks, const Cube& operand) {
  return picks.inner > 1 && picks.inner_stride == 0 && operand.inner_stride == 1;
}

// For such an index: the offset of row i of the (outer * count) that it has, under the two strides.
EMBEDLAB_INLINE int64_t row_offset(const Picks& picks, int64_t i, int64_t outer_stride,
                                   int64_t along_stride) {
  return picks.outer == 1 ? i * along_stride
                          : i / picks.count * outer_stride + i % picks.count * along_stride;
}

EMBEDLAB_INLINE int64_t row_pick(const Picks& picks, int64_t i) {
  return picks.index[row_offset(picks, i, picks.outer_stride, picks.along_stride)];
}

// A strip is the columns [col, col + width) of one outer slice. No two strips share an output element.
struct Strip {
  int64_t outer, col, width;
};

class Strips {
 public:
  Strips(const Picks& picks, int64_t width)
      : inner_(picks.inner),
        width_(width),
        across_(ceil_div(picks.inner, width)),
        count(picks.outer * across_) {}

  Strip operator[](int64_t s) const {
    const int64_t col = s % across_ * width_;
    return {s / across_, col, std::min(width_, inner_ - col)};
  }

 private:
  int64_t inner_, width_, across_;

 public:
  const int64_t count;
};

}  // namespace embedlab::cpu
