// Reading a gather's index.
#pragma once

#include <optional>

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

// That operand as `count` rows, one for each step along the axis.
inline Matrix as_rows(const Cube& operand, int64_t count, int64_t cols) {
  return {const_cast<void*>(operand.data),
          operand.dtype,
          operand.element_size,
          count,
          cols,
          operand.along_stride,
          1};
}

// Such an index as an embedding's entries, where it is as simple as those.
inline std::optional<Entries> as_entries(const Picks& picks) {
  if (picks.outer != 1 || picks.along_stride != 1 || picks.skip_empty) return {};
  return Entries{picks.index, picks.count, picks.rows, -1};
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

// For each pick i in [begin, end), words[i - begin] = word(the output element that it names or -1, its
// position along the axis, its offset in `grad`).
template <class Word>
void list_elements(const Picks picks, const Cube grad, const PickCheck check, int64_t begin, int64_t end,
                   uint64_t* words, const Word word) {
  with_indices(picks.index, [&](const auto* index) EMBEDLAB_LAMBDA {
    // A run goes along the innermost axis that has more than one element.
    const auto list_runs = [&](auto across) EMBEDLAB_LAMBDA {
      const int64_t index_step = across ? picks.inner_stride : picks.along_stride,
                    grad_step = across ? grad.inner_stride : grad.along_stride;
      for (int64_t i = begin; i < end;) {
        const int64_t line = i / picks.inner, c = i % picks.inner, o = line / picks.count,
                      j = line % picks.count;
        const int64_t count = std::min(end - i, across ? picks.inner - c : picks.count - j);
        const auto* at = index + o * picks.outer_stride + j * picks.along_stride + c * picks.inner_stride;
        const int64_t first = o * picks.rows * picks.inner + c,
                      offset = o * grad.outer_stride + j * grad.along_stride + c * grad.inner_stride;
        EMBEDLAB_UNROLL_BY(2)
        for (int64_t k = 0; k < count; ++k) {
          const int64_t row = check(at[k * index_step]);
          const int64_t element = across ? first + row * picks.inner + k : first + row;
          *words++ = word(row < 0 ? -1 : element, across ? j : j + k, offset + k * grad_step);
        }
        i += count;
      }
    };
    picks.inner > 1 ? list_runs(std::true_type{}) : list_runs(std::false_type{});
  });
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
