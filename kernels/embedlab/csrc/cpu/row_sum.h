// Sums segments of rows in the shared order, with a tile of columns in registers.
//
// Most segments are a few terms long, so what a segment costs beyond its terms decides the speed. They are
// therefore listed in batches, and one call sums one tile of a whole batch. A row of one tile is read once. A
// wider one takes a pass for each tile, over a batch that is small enough to read as a few streams.
//
// `Terms` says what the rows are. After terms.skip(start), they begin at that column.
// terms.at(i).add_to(sum, lanes, col) adds a vector of term i to `sum`, and terms.address(i) is where it
// lies, for prefetching. terms.count bounds i. Terms::kRepeats says whether the same rows tend to come again,
// and kContiguous whether they can be read as they lie.
//
// Partial sums give a row's last vector a whole slot, so they are `padded_cols` long.
#pragma once

#include <numeric>
#include <optional>

#include "cpu/tiles.h"

namespace embedlab::cpu {

// Rows of contiguous columns. The stride is in bytes, which spares the loops a shift.
template <class T>
struct Rows {
  static constexpr bool kContiguous = true;
  const char* data;
  int64_t stride;

  explicit Rows(const Matrix& matrix)
      : data(static_cast<const char*>(matrix.data)), stride(matrix.row_stride * sizeof(T)) {}

  EMBEDLAB_INLINE void skip(int64_t cols) { data += cols * sizeof(T); }
  EMBEDLAB_INLINE uintptr_t row_address(uint64_t unchecked) const {
    return uintptr_t(data) + unchecked * stride;
  }
  EMBEDLAB_INLINE const T* row(int64_t r) const {
    return reinterpret_cast<const T*>(opaque(data + r * stride));
  }
};

template <class T>
struct PlainTerm {
  const T* row;

  template <class Lanes, class Value>
  EMBEDLAB_INLINE Value add_to(Value sum, Lanes lanes, int64_t col) const {
    return sum + lanes.load(row + col);
  }
};

template <class T>
struct WeightedTerm {
  const T* row;
  Acc<T> weight;

  template <class Lanes, class Value>
  EMBEDLAB_INLINE Value add_to(Value sum, Lanes lanes, int64_t col) const {
    return Lanes::fma(Lanes::splat(weight), lanes.load(row + col), sum);
  }
};

// Where a finished sum goes. A divisor of 1 is skipped.
template <class T>
struct Target {
  T* row;
  int64_t divisor;
};

// Successive segments: segment k has the terms from bounds[k] to bounds[k + 1].
template <class T>
struct Batch {
  int64_t count;
  const int64_t* bounds;
  T* const* rows;
  const int64_t* divisors;  // may be null

  Target<T> target(int64_t k) const { return {rows[k], divisors ? divisors[k] : 1}; }
  Batch part(int64_t first, int64_t stop) const {
    return {stop - first, bounds + first, rows + first, divisors ? divisors + first : nullptr};
  }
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

  // The longest segment that a batch may hold.
  int64_t longest_batched() const { return is_wide() ? group_ : kChunk * kChunk; }

  // The workspace that segments of up to `terms` terms need: the open chunk's sum, then one sum for each
  // level.
  int64_t workspace_size(int64_t terms) const {
    return terms <= group_ ? 0 : (1 + levels(ceil_div(terms, kChunk))) * padded_cols();
  }

  template <class Terms>
  void batch(const Terms& terms, const Batch<T>& whole) const {
    // The last few terms have none to prefetch, which must not stop it for those before.
    const int64_t prefetching = terms.count - std::max(ahead_, group_);
    for (int64_t first = 0, stop; first < whole.count; first = stop) {
      int64_t limit = vectors_ > kTile ? whole.bounds[first] + group_ : terms.count;
      if (whole.bounds[first] < prefetching) limit = std::min(limit, prefetching);
      stop = whole.bounds[whole.count] <= limit ? whole.count : first + 1;
      while (stop < whole.count && whole.bounds[stop + 1] <= limit) ++stop;
      add_tiles(terms, whole.part(first, stop), {});
    }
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

  // Leaves one chunk's sum in `partial`, or with a target, finishes it there.
  template <class Terms>
  void chunk(const Terms& terms, int64_t begin, int64_t end, A* partial, Target<T> target = {}) const {
    for (int64_t at = begin; at < end; at += group_) {
      const int64_t bounds[] = {at, std::min(end, at + group_)};
      add_tiles(terms, {1, bounds, &target.row, &target.divisor},
                {at == begin ? nullptr : partial, bounds[1] == end && target.row ? nullptr : partial});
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
    for (int64_t v = 0; v < vectors_; ++v) {
      Value sum[] = {read<Value>(level(depth - 1) + v * kWidth)};
      finish(sum, Tile<Lanes, 1>(cols_, v), v, target);
    }
  }

 private:
  // Terms are added to the partial sum `from`, or to +0. The result is left in `to`, or finished.
  struct Partials {
    const A* from;
    A* to;
  };

  EMBEDLAB_INLINE int64_t row_bytes() const { return cols_ * sizeof(T); }
  bool is_wide() const { return vectors_ > 2 * kTile; }

  // Wide rows are read a group at a time from end to end, which DRAM serves better than slices of many. Rows
  // a multiple of a page long all fall in the same L1 sets, which hold 8 lines.
  int64_t group_for(bool rows_repeat) const {
    if (!is_wide()) return kChunk;
    return rows_repeat ? std::min<int64_t>(8 * kPage / std::gcd<int64_t>(row_bytes(), kPage), 32) : 8;
  }

  static int levels(int64_t chunks) { return int(ceil_div(bits_for(chunks), bits_for(kChunk))); }

  void add_into(A* sum, const A* term) const {
    for (int64_t c = 0, stop = padded_cols(); c < stop; c += kWidth)
      write(sum + c, read<Value>(sum + c) + read<Value>(term + c));
  }

  // These loops are spelled out: behind a lambda's reference, the compiler leaves the sums in memory.
  template <int Size, class Terms>
  static EMBEDLAB_INLINE void add_terms(Value (&sums)[Size], const Tile<Lanes, Size>& tile,
                                        const Terms& terms, int64_t begin, int64_t end, Lookahead ahead) {
    for (int64_t i = begin; i < end; ++i) {
      tile.template prefetch_at<T>(terms.address(i + ahead.rows) + ahead.offset);
      const auto term = terms.at(i);
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) sums[k] = term.add_to(sums[k], tile.lanes(k), tile.col(k));
    }
  }

  template <int Size>
  static EMBEDLAB_INLINE void store(const Value (&sums)[Size], const Tile<Lanes, Size>& tile, T* row,
                                    bool streaming) {
    T* const to = opaque(row + tile.start);
    if (streaming) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) tile.lanes(k).store(to + tile.col(k), sums[k], true);
    } else {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) tile.lanes(k).store(to + tile.col(k), sums[k]);
    }
  }

  template <int Size>
  EMBEDLAB_INLINE void finish(Value (&sums)[Size], const Tile<Lanes, Size>& tile, int64_t first,
                              Target<T> target) const {
    if (target.divisor != 1) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) sums[k] /= A(target.divisor);
    }
    if (!adds_) return store(sums, tile, target.row, streaming_);
    EMBEDLAB_UNROLL
    for (int k = 0; k < Size; ++k) {
      const Lanes lanes = tile.lanes(k);
      T* const to = target.row + tile.start + tile.col(k);
      const int64_t col = (first + k) * kWidth;
      if (!kMasks<Lanes> && k + 1 == Size && col + kWidth > cols_) add_last_columns(sums[k], col, target.row);
      else lanes.store(to, Lanes::fma(Lanes::splat(alpha_), sums[k], lanes.load(to)));
    }
  }

  // The columns that the last vector shares with the one before must not be added twice.
  __attribute__((noinline)) void add_last_columns(Value sum, int64_t col, T* row) const {
    A sums[kWidth];
    write(sums, sum);
    for (; col < cols_; ++col) row[col] = added(row[col], sums[col - (cols_ - kWidth)], alpha_);
  }

  template <class Terms>
  __attribute__((noinline)) void add_tiles(const Terms& terms, const Batch<T>& batch,
                                           const Partials& partials) const {
    for_tiles<kTile, Terms::kContiguous>(vectors_, [&](auto size, int64_t first) EMBEDLAB_LAMBDA {
      add_tile<size>(terms, batch, first, partials);
    });
  }

  // A function of its own, so that its loops have all the registers.
  template <int Size, class Terms>
  __attribute__((noinline)) void add_tile(const Terms& given, const Batch<T>& batch, int64_t first,
                                          const Partials& partials) const {
    const Tile<Lanes, Size> tile(cols_, first);
    Terms terms = given;  // a copy that the stores below cannot alias
    terms.skip(tile.start);
    const int64_t *bound = batch.bounds, *const last_bound = bound + batch.count,
                  left = terms.count - *last_bound;
    const Lookahead ahead = Terms::kRepeats && is_wide()
                                ? look_ahead<T>(cols_, tile.start, ahead_, *last_bound - *bound, left)
                                : Lookahead{std::min(ahead_, left), 0};
    const bool plain = Terms::kContiguous && !partials.from && !partials.to && !batch.divisors && !adds_;
    const bool streaming = streaming_;
    for (T* const* row = batch.rows; bound < last_bound; ++bound, ++row) {
      // The commonest segments have a loop to themselves, with nothing else in its registers.
      for (; plain && bound < last_bound && bound[1] - bound[0] <= kChunk; ++bound, ++row) {
        Value sums[Size] = {};
        add_terms(sums, tile, terms, bound[0], bound[1], ahead);
        store(sums, tile, *row, streaming);
      }
      if (bound == last_bound) return;

      Value sums[Size] = {}, chunks[Size] = {};
      if (const A* from = partials.from) {
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) sums[k] = read<Value>(from + (first + k) * kWidth);
      }
      for (int64_t begin = bound[0], end = bound[1], at = begin; at < end; at += kChunk) {
        add_terms(sums, tile, terms, at, std::min(end, at + kChunk), ahead);
        if (end - begin <= kChunk) break;
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) {
          chunks[k] += sums[k];
          sums[k] = at + kChunk < end ? Value{} : chunks[k];
        }
      }
      if (A* const to = partials.to) {
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) write(to + (first + k) * kWidth, sums[k]);
      } else {
        finish(sums, tile, first, batch.target(bound - batch.bounds));
      }
    }
  }

  int64_t cols_, vectors_, group_, ahead_;
  bool streaming_, adds_;
  A alpha_;
};

}  // namespace embedlab::cpu
