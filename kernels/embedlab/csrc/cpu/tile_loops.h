// The loops behind tile_sum.h. They are half of the build, so two files compile them side by side.
#pragma once

#include <utility>

#include "cpu/row_lanes.h"
#include "cpu/tile_sum.h"
#include "cpu/tiles.h"

namespace embedlab::cpu {

// In registers. AVX2 has 16, and the rest go to a term and its weight. A usual tile is whole cache lines. It
// is smaller than the largest, so the last two vectors of a row, which may share columns, are in one tile.
constexpr int kUsualTile = kWidestVector == 64 ? 8 : 12, kLargestTile = kWidestVector == 64 ? 9 : 14;

// These loops are spelled out: behind a lambda's reference, the compiler leaves the sums in memory.
template <class T, class Lanes, int Size, bool Weighted>
struct Summing {
  using A = Acc<T>;
  using Value = typename Lanes::Value;
  using Sums = Value[Size];
  using Columns = Tile<Lanes, Size>;

  template <Prefetch Kind>
  static EMBEDLAB_INLINE void add_terms(Sums& sums, const Columns& tile, const char* const* terms,
                                        const A* weights, int64_t i, int64_t end, Lookahead ahead) {
    for (const char* const* const coming = terms + ahead.rows; i < end; ++i) {
      if constexpr (Kind != Prefetch::none)
        tile.template prefetch_at<T>(opaque(uintptr_t(coming[i]) + ahead.offset),
                                     Kind == Prefetch::lines_and_end);
      const T* const row = opaque(reinterpret_cast<const T*>(terms[i]) + tile.start);
      const A weight = Weighted ? weights[i] : 1;
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) {
        const Value term = tile.lanes(k).load(row + tile.col(k));
        sums[k] = Weighted ? Lanes::fma(Lanes::splat(weight), term, sums[k]) : sums[k] + term;
      }
    }
  }

  static EMBEDLAB_INLINE void store(const Sums& sums, const Columns& tile, T* to, bool streaming) {
    if (streaming) {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) tile.lanes(k).store(to + tile.col(k), sums[k], true);
    } else {
      EMBEDLAB_UNROLL
      for (int k = 0; k < Size; ++k) tile.lanes(k).store(to + tile.col(k), sums[k]);
    }
  }

  template <Prefetch Kind>
  static EMBEDLAB_INLINE void sum_tile(const TileJob& job, int64_t first) {
    const RowShape& shape = job.shape;
    const Columns tile(shape.cols, first);
    const char* const* const terms = job.terms;  // copies that the stores below cannot alias
    const A* const weights = static_cast<const A*>(job.weights);
    const int64_t *const bounds = job.batch.bounds + 1, count = job.batch.count, origin = bounds[-1];
    char* const* const rows = job.batch.rows;
    Lookahead ahead{shape.ahead, 0};
    if (shape.fetches_along)
      ahead = look_ahead<T>(shape.cols, tile.start, shape.ahead, bounds[count - 1] - origin, kChunk);
    ahead.offset += tile.start * sizeof(T);
    const bool plain = !job.partials.from && !job.partials.to && !job.batch.divisors && !shape.adding;
    const bool streaming = shape.streaming;

    for (int64_t s = 0, begin = 0, end; s < count; ++s, begin = end) {
      // The commonest segments have a loop to themselves, with nothing else in its registers.
      for (; end = bounds[s] - origin, plain && end - begin <= kChunk; begin = end) {
        Sums sums = {};
        add_terms<Kind>(sums, tile, terms, weights, begin, end, ahead);
        store(sums, tile, opaque(reinterpret_cast<T*>(rows[s]) + tile.start), streaming);
        if (++s == count) return;
      }

      Sums sums = {}, chunks;
      if (const char* from = job.partials.from) {
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) sums[k] = reinterpret_cast<const Value*>(from)[first + k];
      }
      for (int64_t at = begin; at < end; at += kChunk) {
        add_terms<Kind>(sums, tile, terms, weights, at, std::min(end, at + kChunk), ahead);
        if (end - begin <= kChunk) break;
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) {
          chunks[k] = (at == begin ? Value{} : chunks[k]) + sums[k];
          sums[k] = at + kChunk < end ? Value{} : chunks[k];
        }
      }
      if (char* const to = job.partials.to) {
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) reinterpret_cast<Value*>(to)[first + k] = sums[k];
        continue;
      }
      T* const to = opaque(reinterpret_cast<T*>(rows[s]) + tile.start);
      if (shape.adding) {  // all are read before any is written, as the last two vectors may share columns
        const T* const old = reinterpret_cast<const T*>(uintptr_t(to) + shape.adding->offset);
        const Value alpha = Lanes::splat(A(shape.adding->alpha));
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k)
          sums[k] = Lanes::fma(alpha, sums[k], tile.lanes(k).load(old + tile.col(k)));
      }
      if (const int64_t divisor = job.batch.divisors ? job.batch.divisors[s] : 1; divisor != 1) {
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) sums[k] = sums[k] / A(divisor);
      }
      store(sums, tile, to, streaming);
    }
  }

  static void sum_tiles(const TileJob& job, int64_t first, int64_t tiles) {
    for (; tiles > 0; --tiles, first += Size) {
      switch (job.shape.prefetch) {
        case Prefetch::none: sum_tile<Prefetch::none>(job, first); break;
        case Prefetch::lines: sum_tile<Prefetch::lines>(job, first); break;
        case Prefetch::lines_and_end: sum_tile<Prefetch::lines_and_end>(job, first); break;
      }
    }
  }
};

template <class T, class Lanes, bool Weighted, int... Sizes>
const TileSum* by_size(std::integer_sequence<int, Sizes...>) {
  static constexpr TileSum kSums[] = {Summing<T, Lanes, Sizes + 1, Weighted>::sum_tiles...};
  return kSums;
}

template <bool Weighted>
TileSums tile_sums(Dtype dtype, int64_t cols) {
  TileSums found{};
  with_dtype(dtype, [&]<class T>(T) {
    with_row_lanes<T>(cols, [&]<class Lanes>(Lanes, auto most) {
      constexpr int kRegisters = std::max<int>(sizeof(typename Lanes::Value) / kWidestVector, 1);
      constexpr int kLargest = std::min<int>(most, kLargestTile / kRegisters);
      found.by_size = by_size<T, Lanes, Weighted>(std::make_integer_sequence<int, kLargest>{});
      found.usual = kUsualTile / kRegisters, found.largest = kLargest;
      found.width = Lanes::kWidth, found.sum_bytes = sizeof(typename Lanes::Value);
    });
  });
  return found;
}

}  // namespace embedlab::cpu
