// The innermost loops of every sum of rows: a tile of columns stays in registers while a segment's rows are
// added to it.
//
// Most segments are a few terms long, so what a segment costs beyond its terms decides the speed. One call
// therefore sums a whole batch of them, from a ready list of the rows' addresses.
#pragma once

#include <optional>

#include "cpu/memory.h"

namespace embedlab::cpu {

// Successive segments: segment k has the terms from bounds[k] to bounds[k + 1], and its sum goes to rows[k].
struct Batch {
  int64_t count;
  const int64_t* bounds;
  char* const* rows;
  const int64_t* divisors;  // may be null. They divide last, after any `Adding`

  Batch part(int64_t first, int64_t stop) const {
    return {stop - first, bounds + first, rows + first, divisors ? divisors + first : nullptr};
  }
};

// Terms are added to the partial sum `from`, or to +0. The result is left in `to`, or else finished. A
// partial sum is in the accumulation dtype, in the registers' own layout.
struct Partials {
  const char* from;
  char* to;
};

enum class Prefetch { none, lines, lines_and_end };  // the last is for rows that may start within a line

// A finished sum is multiplied by `alpha` and added to the row that lies `offset` bytes past its target.
struct Adding {
  double alpha;
  int64_t offset;
};

// What stays the same for all batches of one call.
struct RowShape {
  int64_t cols;
  bool streaming;
  std::optional<Adding> adding;
  Prefetch prefetch;
  int64_t ahead;       // how many terms
  bool fetches_along;  // whether rows are long enough to be prefetched along themselves
};

struct TileJob {
  const RowShape& shape;
  // Both start at the batch's first term. Addresses go on past its last one, as far as prefetches look.
  const char* const* terms;
  const void* weights;
  Batch batch;
  Partials partials;
};

// Sums `tiles` tiles of one size, from the row's vector `first` on.
using TileSum = void (*)(const TileJob&, int64_t first, int64_t tiles);

struct TileSums {
  const TileSum* by_size;        // from 1 vector up
  void (*copy)(const TileJob&);  // for segments of one term each, at any width; null with weights
  int usual, largest;            // in vectors. A row's last tile may be as large as the registers allow
  int width, sum_bytes;          // of one vector: its columns, and the bytes of its partial sums
};

TileSums plain_tile_sums(Dtype, int64_t cols);
TileSums weighted_tile_sums(Dtype, int64_t cols);

}  // namespace embedlab::cpu
