#include "cpu/row_plan.h"

#include <numeric>

namespace embedlab::cpu {
namespace {

constexpr int64_t kCachedSourceBytes = 512 << 10;  // up to here, prefetches only take the place of loads
constexpr int64_t kCopiedBytes = 16 << 10;         // at a time, so that copies are summed from the L1 cache
// Gathering rows to stream them costs a copy, which pays only for an output that no cache holds.
constexpr int64_t kGatheredOutputBytes = 32 << 20;

// Wide rows are read a few at a time from end to end, which DRAM serves better than slices of many.
// AMD's cores with AVX-512 gain more from keeping a tile in registers, and from a longer look ahead. g++ 12
// takes them for znver3.
#if defined(__AVX512F__) && (defined(__znver3__) || defined(__znver4__) || defined(__znver5__))
constexpr int64_t kWideRowBytes = 8192, kFewestAhead = 16;
// From this width on, they sum a bag fastest in one piece, prefetching along its rows.
constexpr int64_t kWholeBagRowBytes = 4096;
#else
constexpr int64_t kWideRowBytes = kWidestVector == 64 ? 1024 : 1792, kFewestAhead = 8;
constexpr int64_t kWholeBagRowBytes = INT64_MAX;
#endif
constexpr int64_t kNarrowGroup = 2 * kChunk;
// Rows that repeat are mostly cached, so more can be read side by side. But rows a multiple of a page long
// all fall in the same L1 sets, which hold 8 lines.
constexpr int64_t kWideGroup = 8, kRepeatingWideGroup = 32;

int64_t wide_group(int64_t row_bytes, bool repeats) {
  return repeats ? std::min(kWideGroup * kPage / std::gcd<int64_t>(row_bytes, kPage), kRepeatingWideGroup)
                 : kWideGroup;
}

Prefetch prefetch_for(const Terms& terms, bool one_tile) {
  const Matrix& source = terms.source;
  const int64_t row_bytes = source.cols * source.element_size,
                stride = source.row_stride * source.element_size;
  if (terms.copied || source.rows * stride <= kCachedSourceBytes) return Prefetch::none;
  const int64_t alignment = std::gcd<int64_t>((uintptr_t(source.data) | stride) % kLine, kLine);
  const int64_t in_last_line = one_tile ? (row_bytes - 1) % kLine + 1 : kLine;
  return in_last_line <= alignment ? Prefetch::lines : Prefetch::lines_and_end;
}

}  // namespace

RowPlan::RowPlan(const Terms& terms, int64_t output_bytes, std::optional<Adding> adding)
    : sums((terms.weighted ? weighted_tile_sums : plain_tile_sums)(terms.source.dtype, terms.source.cols)) {
  const int64_t cols = terms.source.cols, vectors = ceil_div(cols, sums.width);
  row_bytes = cols * terms.source.element_size, sum_bytes = vectors * sums.sum_bytes;
  usual_tiles = ceil_div(std::max<int64_t>(vectors - sums.largest, 0), sums.usual);
  last_tile = vectors - usual_tiles * sums.usual;

  const bool wide = sum_bytes > kWideRowBytes, whole_bags = terms.repeats && sum_bytes >= kWholeBagRowBytes;
  group = wide ? wide_group(row_bytes, terms.repeats) : usual_tiles ? kNarrowGroup : kLongestListed;
  longest = wide ? group : kLongestListed;
  if (whole_bags) group = kChunk, longest = kMostStreams;
  if (terms.copied) longest = group = std::clamp<int64_t>(kCopiedBytes / row_bytes, 1, group);
  copies_singles = !terms.weighted && !terms.copied && !adding;

  shape.cols = cols, shape.adding = adding;
  shape.prefetch = prefetch_for(terms, usual_tiles == 0);
  shape.ahead =
      terms.repeats ? repeating_rows_ahead(row_bytes) : std::max(rows_ahead(row_bytes), kFewestAhead);
  if (whole_bags) shape.ahead = kWideGroup;
  shape.fetches_along = whole_bags || (terms.repeats && wide);
  lookahead = shape.prefetch == Prefetch::none ? 0 : std::max(shape.ahead, shape.fetches_along ? group : 0);

  const bool large = terms.repeats ? worth_streaming_lookups(output_bytes, terms.source.rows, row_bytes)
                                   : worth_streaming(output_bytes);
  shape.streaming = large && row_bytes % kLine == 0;
  const bool gathers = output_bytes >= kGatheredOutputBytes && !shape.streaming && !adding;
  gathered = gathers ? std::min(kGatheredBytes / row_bytes, kGatheredRows) : 0;

  const bool has_partials = terms.count > std::min<int64_t>(group, kChunk);
  copy_bytes = terms.copied ? ceil_div(std::min(group, terms.count) * row_bytes, kLine) * kLine : 0;
  workspace_bytes =
      copy_bytes + (has_partials ? (1 + levels_above(ceil_div(terms.count, kChunk))) * sum_bytes : 0);
}

}  // namespace embedlab::cpu
