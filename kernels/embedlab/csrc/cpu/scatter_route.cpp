// Chooses among the ways to scatter elements. All give the same bits, so this decides only time and memory.
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

// Lines and strips pass over accumulators the size of the output. Beyond this, sorting the picks is cheaper.
constexpr int64_t kMostRowsPerPick = 32;
// Accumulators may take no more memory than the sort that they replace: both its buffers, or its second one.
constexpr int64_t kStripBytesPerPick = 20, kTileBytesPerPick = 7;
// A strip belongs to one worker. A sort keeps all of them busy, but costs about six times as much for each
// term, and tiles three times as much.
constexpr int64_t kSortCost = 6, kTilesCost = 3;
// A strip's accumulators should stay in the L2 cache, and well within it if workers are left idle for them.
constexpr int64_t kCachedStripBytes = 1 << 20, kWellCachedStripBytes = 512 << 10;
// Adding lines into existing values clears one line for each worker, which must cost less than the terms do.
constexpr int64_t kClearedPerPick = 2;
// A column is a line too, as long as all the terms fit in the L1 cache.
constexpr int64_t kMostTermsByColumn = 1024;

// Longer lines are added faster as strips.
constexpr int64_t kMostAddedPerLine = 8;
// With fewer lines, numbering their index costs more than it saves.
constexpr int64_t kFewestSharingLines = 2 * kLinesTogether;

// A sum and its count.
int64_t slot_bytes(const Cube& grad) { return std::max(grad.element_size, 4) + 1; }

}  // namespace

Route route_of(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  const bool stacked = picks.outer == 1 || grad.outer_stride == picks.count * grad.along_stride;
  if (picks_rows(picks, grad) && stacked) return Route::rows;

  const int64_t terms = element_count(picks), threads = workers_for(host, terms * kBytesPerPick);
  const int64_t width = strip_width(picks, grad.element_size), strips = Strips(picks, width).count,
                strip_bytes = picks.rows * width * slot_bytes(grad);
  const bool dense = picks.rows > 0 && picks.rows <= kMostRowsPerPick * picks.count;
  if (!output.adds && picks.count <= kChunk && picks.inner == 1 && dense) return Route::lines;
  if (output.adds && !picks.skip_empty) {
    const bool shares = picks.inner == 1 && picks.outer_stride == 0 && picks.outer >= kFewestSharingLines;
    const bool numbered = picks.count < INT32_MAX && (dense || strip_bytes <= kCachedStripBytes);
    if (shares && numbered && picks.outer / kLinesTogether * kSortCost >= threads) return Route::shared;
    const bool is_short = terms <= kMostTermsByColumn ? picks.count <= kChunk
                                                      : picks.inner == 1 && picks.count <= kMostAddedPerLine;
    if (is_short && picks.rows * threads <= kClearedPerPick * terms) return Route::lines;
  }
  // An add touches only the accumulators that it needs, so any strip will do that the cache holds.
  if (output.adds && strip_bytes <= kCachedStripBytes && strips * kTilesCost >= threads) return Route::strips;
  const bool by_strips = dense && std::min(threads, strips) * strip_bytes <= kStripBytesPerPick * terms &&
                         strips * kSortCost >= threads;
  const std::optional<int64_t> slots = tile_slots(host, grad, picks);
  const bool by_tiles =
      output.row_stride == picks.inner && slots && *slots * slot_bytes(grad) <= kTileBytesPerPick * terms;
  if (!by_tiles) return by_strips ? Route::strips : Route::sort;
  const bool cached = strips >= threads
                          ? strip_bytes <= kCachedStripBytes
                          : strip_bytes <= kWellCachedStripBytes && strips * kTilesCost >= threads;
  return by_strips && cached ? Route::strips : Route::tiles;
}

}  // namespace embedlab::cpu
