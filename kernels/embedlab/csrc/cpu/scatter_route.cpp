// Chooses among the ways to scatter elements. All give the same bits, so this decides only time and memory.
#include <limits>

#include "cpu/masked.h"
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
// An add passes over this many accumulators in the time that `add_few` takes for one more term.
#ifdef EMBEDLAB_AVX512
constexpr int64_t kDrainedPerPick = 5;
#else
constexpr int64_t kDrainedPerPick = 2;
#endif
// `add_few` goes down one column after another, so their terms must stay in the L2 cache.
constexpr int64_t kMostPicksByColumn = 4096;
// Longer lines, or lines with more terms, are added as fast one at a time.
constexpr int64_t kMostRowsInLines = 1024, kMostAddedPerLine = 256;
// Sorting a row's term costs as much as adding this many elements of it without a sort.
constexpr int64_t kMostColumnsAsElements = 4;
// With fewer lines, numbering their index costs more than it saves.
constexpr int64_t kFewestSharingLines = 2 * kLinesTogether;

// A sum and its count.
int64_t slot_bytes(const Cube& grad) { return std::max(grad.element_size, 4) + 1; }

Route route_of_elements(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  const int64_t terms = element_count(picks), threads = workers_for(host, terms * kBytesPerPick);
  const int64_t width = strip_width(picks, grad.element_size), strips = Strips(picks, width).count,
                strip_bytes = picks.rows * width * slot_bytes(grad);
  const bool dense = picks.rows > 0 && picks.rows <= kMostRowsPerPick * picks.count;
  if (!output.adds && picks.count <= kChunk && picks.inner == 1 && dense) return Route::lines;
  if (output.adds && !picks.skip_empty) {
    const bool shares = picks.inner == 1 && picks.outer_stride == 0 && picks.outer >= kFewestSharingLines;
    const bool numbered = picks.count < INT32_MAX && (dense || strip_bytes <= kCachedStripBytes);
    if (shares && numbered && picks.outer / kLinesTogether * kSortCost >= threads) return Route::shared;
    const bool few = picks.rows > kDrainedPerPick * picks.count;
    if (!few && picks.inner == 1 && picks.outer > 1 && picks.rows <= kMostRowsInLines &&
        picks.count <= kMostAddedPerLine)
      return Route::lines;
    const bool busy = strips * kTilesCost >= threads,
               cached = picks.rows * int64_t(sizeof(FewPosition)) <= kCachedStripBytes &&
                        (picks.count <= kMostPicksByColumn || picks.inner <= kMostColumnsAsElements);
    if (few && busy && cached && picks.count <= std::numeric_limits<FewPosition>::max()) return Route::few;
    if (dense && busy && strip_bytes <= kCachedStripBytes) return Route::strips;
  }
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

}  // namespace

Route route_of(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  const bool stacked = picks.outer == 1 || grad.outer_stride == picks.count * grad.along_stride;
  if (!picks_rows(picks, grad) || !stacked) return route_of_elements(host, grad, picks, output);
  if (!output.is_plain_add() || picks.inner > kMostColumnsAsElements) return Route::rows;
  const Route route = route_of_elements(host, grad, picks, output);
  return route == Route::few || route == Route::strips ? route : Route::rows;
}

}  // namespace embedlab::cpu
