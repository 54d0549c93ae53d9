// Sums one segment of rows in the shared order, a register tile of columns at a time.
//
// `Terms` says what the rows are. terms.at(i).from(start).add_to<Lanes>(sum, col) adds a vector of term i to
// `sum`, and terms.address(i) is where its row starts, for prefetching. terms.count bounds i, and
// Terms::kRepeats says whether the same rows tend to come again.
//
// A width that is no multiple of the vector ends in a vector that overlaps the one before. Both compute the
// same bits. Partial sums keep that last vector in a slot of its own, so they are `padded_cols` long.
#pragma once

#include <numeric>
#include <optional>

#include "cpu/memory.h"

namespace embedlab::cpu {

template <class T>
struct PlainTerm {
  const T* row;

  EMBEDLAB_INLINE PlainTerm from(int64_t col) const { return {opaque(row + col)}; }

  template <class Lanes, class Value>
  EMBEDLAB_INLINE Value add_to(Value sum, int64_t col) const {
    return sum + Lanes::load(row + col);
  }
};

template <class T>
struct WeightedTerm {
  const T* row;
  Acc<T> weight;

  EMBEDLAB_INLINE WeightedTerm from(int64_t col) const { return {opaque(row + col), weight}; }

  template <class Lanes, class Value>
  EMBEDLAB_INLINE Value add_to(Value sum, int64_t col) const {
    return Lanes::fma(Lanes::splat(weight), Lanes::load(row + col), sum);
  }
};

// Where a finished sum goes. A divisor of 1 is skipped.
template <class T>
struct Target {
  T* row;
  int64_t divisor;
};

template <class T, class Lanes>
class RowSum {
  using A = Acc<T>;
  using Value = typename Lanes::Value;
  static constexpr int kWidth = Lanes::kWidth, kTile = kWidth > 1 ? 8 : 2;

 public:
  // With `alpha`, a finished sum is added into its target instead of replacing it.
  RowSum(int64_t cols, bool streaming, bool rows_repeat, std::optional<double> alpha = {})
      : cols_(cols),
        vectors_(ceil_div(cols, kWidth)),
        group_(group_for(rows_repeat)),
        ahead_(rows_repeat ? repeating_rows_ahead(row_bytes())
                           : std::max<int64_t>(rows_ahead(row_bytes()), 8)),
        streaming_(streaming && cols % kWidth == 0),
        adds_(alpha.has_value()),
        alpha_(A(alpha.value_or(1))) {}

  int64_t padded_cols() const { return vectors_ * kWidth; }

  // The workspace that segments of up to `terms` terms need: the open chunk's sum, then one sum for each
  // level.
  int64_t workspace_size(int64_t terms) const {
    return terms <= group_ ? 0 : (1 + levels(ceil_div(terms, kChunk))) * padded_cols();
  }

  template <class Terms>
  EMBEDLAB_INLINE void segment(const Terms& terms, int64_t begin, int64_t end, A* workspace,
                               Target<T> target) const {
    if (end - begin <= group_) add_group(terms, begin, end, {nullptr, nullptr, target});
    else long_segment(terms, begin, end, workspace, target);
  }

  // Leaves one chunk's sum in `partial`, or with a target, finishes it there.
  template <class Terms>
  void chunk(const Terms& terms, int64_t begin, int64_t end, A* partial, Target<T> target = {}) const {
    for (int64_t at = begin; at < end; at += group_) {
      const int64_t stop = std::min(end, at + group_);
      add_group(terms, at, stop,
                {at == begin ? nullptr : partial, stop == end && target.row ? nullptr : partial, target});
    }
  }

  // Finishes a segment from its chunk sums, which next_chunk(k) gives in order.
  template <class NextChunk>
  void combine(int64_t chunks, A* workspace, Target<T> target, NextChunk next_chunk) const {
    const int depth = levels(chunks);
    const auto level = [&](int l) { return workspace + (1 + l) * padded_cols(); };
    std::fill(level(0), level(depth), A(0));
    for (int64_t k = 0; k < chunks; ++k) {
      add_into(level(0), next_chunk(k));
      // A full level carries into the next. At the end all do; an empty one adds +0, which changes no sum.
      int64_t filled = k + 1;
      for (int l = 0; l + 1 < depth && (filled % kChunk == 0 || k + 1 == chunks); ++l, filled /= kChunk) {
        add_into(level(l + 1), level(l));
        std::fill(level(l), level(l + 1), A(0));
      }
    }
    for (int64_t v = 0; v < vectors_; ++v) finish(read<Value>(level(depth - 1) + v * kWidth), v, target);
  }

 private:
  EMBEDLAB_INLINE int64_t row_bytes() const { return cols_ * sizeof(T); }

  // Wide rows are read a group at a time from end to end, which DRAM serves better than slices of many. Rows
  // a multiple of a page long all fall in the same L1 sets, which hold 8 lines.
  int64_t group_for(bool rows_repeat) const {
    if (vectors_ <= 2 * kTile) return kChunk;
    return rows_repeat ? std::min<int64_t>(8 * kPage / std::gcd<int64_t>(row_bytes(), kPage), 32) : 8;
  }

  static int levels(int64_t chunks) { return int(ceil_div(bits_for(chunks), bits_for(kChunk))); }
  EMBEDLAB_INLINE int64_t column(int64_t vector) const { return std::min(vector * kWidth, cols_ - kWidth); }

  void add_into(A* sum, const A* term) const {
    for (int64_t c = 0, stop = padded_cols(); c < stop; c += kWidth)
      write(sum + c, read<Value>(sum + c) + read<Value>(term + c));
  }

  EMBEDLAB_INLINE void finish(Value sum, int64_t vector, Target<T> target) const {
    if (target.divisor != 1) sum /= A(target.divisor);
    if (adds_) add_to_row(sum, vector, target.row);
    else Lanes::store(target.row + column(vector), sum, streaming_);
  }

  EMBEDLAB_INLINE void add_to_row(Value sum, int64_t vector, T* row) const {
    const int64_t col = vector * kWidth;
    if (col + kWidth <= cols_)
      return Lanes::store(row + col, Lanes::fma(Lanes::splat(alpha_), sum, Lanes::load(row + col)));
    add_last_columns(sum, col, row);
  }

  // The columns that the last vector shares with the one before must not be added twice.
  __attribute__((noinline)) void add_last_columns(Value sum, int64_t col, T* row) const {
    A sums[kWidth];
    write(sums, sum);
    for (; col < cols_; ++col) row[col] = added(row[col], sums[col - (cols_ - kWidth)], alpha_);
  }

  template <class Terms>
  __attribute__((noinline)) void long_segment(const Terms& terms, int64_t begin, int64_t end, A* workspace,
                                              Target<T> target) const {
    if (end - begin <= kChunk) return chunk(terms, begin, end, workspace, target);
    combine(ceil_div(end - begin, kChunk), workspace, target, [&](int64_t k) {
      chunk(terms, begin + k * kChunk, std::min(end, begin + (k + 1) * kChunk), workspace);
      return workspace;
    });
  }

  // Terms are added to the partial sum `from`, or to +0. The result is left in `to`, or finished.
  struct Ends {
    const A* from;
    A* to;
    Target<T> target;
  };

  template <class Terms>
  EMBEDLAB_INLINE void add_group(const Terms& terms, int64_t begin, int64_t end, const Ends& ends) const {
    for_tiles<kTile>(vectors_, [&](auto size, int64_t first)
                                   EMBEDLAB_LAMBDA { add_tile<size>(terms, begin, end, first, ends); });
  }

  // A function of its own, so that its loop has all the registers.
  template <int Size, class Terms>
  __attribute__((noinline)) void add_tile(const Terms& given, int64_t begin, int64_t end, int64_t first,
                                          const Ends& ends) const {
    const Terms terms = given;  // a copy that the stores below cannot alias
    const int64_t start = column(first), last = column(first + Size - 1) - start;
    const Lookahead ahead = Terms::kRepeats
                                ? look_ahead<T>(cols_, start, ahead_, end - begin, terms.count - end)
                                : Lookahead{std::min(ahead_, terms.count - end), start * int64_t(sizeof(T))};
    const auto col = [&](int k) EMBEDLAB_LAMBDA { return Size == 1 || k + 1 < Size ? k * kWidth : last; };
    Value sums[Size] = {};
    if (ends.from) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) sums[k] = read<Value>(ends.from + (first + k) * kWidth);
    }
    for (int64_t i = begin; i < end; ++i) {
      const uintptr_t coming = terms.address(i + ahead.rows) + ahead.offset;
      EMBEDLAB_UNROLL
      for (size_t byte = 0; byte < Size * kWidth * sizeof(T); byte += kLine) prefetch(coming + byte);
      const auto term = terms.at(i).from(start);
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) sums[k] = term.template add_to<Lanes>(sums[k], col(k));
    }
    if (A* const to = ends.to) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) write(to + (first + k) * kWidth, sums[k]);
      return;
    }
    if (ends.target.divisor != 1) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) sums[k] /= A(ends.target.divisor);
    }
    if (adds_) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) add_to_row(sums[k], first + k, ends.target.row);
      return;
    }
    const auto store = [&, to = ends.target.row + start](bool streaming) EMBEDLAB_LAMBDA {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) Lanes::store(to + col(k), sums[k], streaming);
    };
    streaming_ ? store(true) : store(false);
  }

  int64_t cols_, vectors_, group_, ahead_;
  bool streaming_, adds_;
  A alpha_;
};

}  // namespace embedlab::cpu
