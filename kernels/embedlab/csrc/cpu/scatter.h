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

enum class Route { rows, lines, shared, strips, tiles, sort };
Route route_of(Host&, const Cube& grad, const Picks&, const Output&);

void scatter_lines(Host&, const Cube& grad, const Picks&, const Output&);

// For many lines that all have one index, as in index_add along the last dim.
constexpr int kLinesTogether = 4;
void add_with_shared_index(Host&, const Cube& terms, const Picks&, const Addend&);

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

}  // namespace embedlab::cpu
