// The ways to scatter elements. All give the sort's bits.
#pragma once

#include <optional>

#include "cpu/picks.h"
#include "cpu/spread.h"

namespace embedlab::cpu {

constexpr int64_t kBytesPerPick = 16;  // that one term moves, for sharing out the work

enum class Route { rows, lines, few, shared, strips, tiles, sort };
Route route_of(Host&, const Cube& grad, const Picks&, const Output&);

// For short lines that lie side by side. Unless it adds, a line has at most one chunk of terms.
void scatter_lines(Host&, const Cube& grad, const Picks&, const Output&);

// For lines that are much longer than their picks. A pick's position along the axis must fit in this type.
using FewPosition = uint16_t;
void add_few(Host&, const Cube& terms, const Picks&, const Addend&);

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
