// The ways to scatter elements. All give the sort's bits.
#pragma once

#include <optional>

#include "cpu/picks.h"
#include "cpu/sort.h"

namespace embedlab::cpu {

// Where sums go: into existing values, or, without `adds`, over all of a fresh and contiguous `data`.
struct Output : Addend {
  bool adds;
};

constexpr int64_t kBytesPerPick = 16;  // that one term moves, for sharing out the work

enum class Route { rows, lines, strips, tiles, sort };
Route route_of(Host&, const Cube& grad, const Picks&, const Output&);

void scatter_lines(Host&, const Cube& grad, const Picks&, const Output&);

inline int64_t strip_width(const Picks& picks, int element_size) {
  return std::min<int64_t>(picks.inner, kLine / element_size);
}
void scatter_strips(Host&, const Cube& grad, const Picks&, const Output&);

// The accumulators that all workers' tiles take. None where an element and its term do not fit in one word.
std::optional<int64_t> tile_slots(Host&, const Cube& grad, const Picks&);
// The output must be contiguous.
void scatter_tiles(Host&, const Cube& grad, const Picks&, const Output&);

// For an index of whole rows, which it checks. Keys are output rows, and payloads rows of the gradient.
Sorted sort_rows(Host&, const Picks&);

// For ways that write as they go: existing values must not change before a later bad index is seen.
void check_picks(Host&, const Picks&);

}  // namespace embedlab::cpu
