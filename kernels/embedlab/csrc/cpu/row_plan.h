// How the rows of one call are cut into tiles, grouped and prefetched. None of it changes a bit.
//
// A row of one tile is read once. A wider one takes a pass for each tile, over a group of terms that is small
// enough to read as a few streams.
#pragma once

#include "cpu/terms.h"
#include "cpu/tile_sum.h"

namespace embedlab::cpu {

struct RowPlan {
  static constexpr int64_t kLongestListed = 2 * kListedTerms;  // a longer segment goes chunk by chunk
  // Rows that are not whole lines can be streamed only once a few have been put side by side.
  static constexpr int64_t kGatheredBytes = 8 << 10, kGatheredRows = 128;

  RowShape shape;
  TileSums sums;
  int64_t usual_tiles, last_tile;  // how many have the usual size, and the vectors that are left
  int64_t group;                   // the most terms of one pass, unless one segment has more
  int64_t longest;                 // the longest segment that a batch may hold
  int64_t lookahead;               // how far past its terms a pass may prefetch; at most kChunk
  int64_t gathered;                // how many rows are streamed together, or 0
  bool copies_singles;             // whether a segment of one term is that term
  int64_t row_bytes, sum_bytes;    // of a finished sum, and of a partial one
  // A worker's workspace holds copied terms, the open chunk's sum, and then one sum for each level above it.
  int64_t copy_bytes, workspace_bytes;

  RowPlan(const Terms&, int64_t output_bytes, std::optional<Adding>);
};

// How many levels of sums lie above that many chunks.
inline int levels_above(int64_t chunks) { return int(ceil_div(bits_for(chunks), bits_for(kChunk))); }

}  // namespace embedlab::cpu
