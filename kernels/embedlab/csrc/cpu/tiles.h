// A row as tiles: runs of vectors that a kernel keeps in registers while it reads one row after another.
//
// A width that is no multiple of the vector ends in a vector that overlaps the one before. Lanes with a mask
// leave the shared columns out, and others give them the same bits twice. A mask alone would not do: the
// lanes past a row's end would still wait for their cache line.
#pragma once

#include "cpu/masked.h"
#include "cpu/memory.h"

namespace embedlab::cpu {

// `Size` vectors of a row of `cols` columns, from its vector `first` on.
template <class Lanes, int Size>
struct Tile {
  int64_t start;     // its first column
  int64_t last;      // from there to its last vector
  int64_t last_col;  // and to its last column
  Lanes edge;        // for the last vector

  EMBEDLAB_INLINE Tile(int64_t cols, int64_t first) {
    constexpr int kWidth = Lanes::kWidth;
    const int64_t wanted = (first + Size - 1) * kWidth, end = std::min(wanted + kWidth, cols);
    const int64_t moved = std::max<int64_t>(end - kWidth, 0);
    start = std::min(first * kWidth, moved), last = moved - start, last_col = end - 1 - start;
    if constexpr (kMasks<Lanes>) edge = Lanes::between(wanted - moved, end - moved);
  }

  EMBEDLAB_INLINE int64_t col(int k) const { return Size == 1 || k + 1 < Size ? k * Lanes::kWidth : last; }
  EMBEDLAB_INLINE Lanes lanes(int k) const { return k + 1 < Size ? Lanes{} : edge; }

  // A tile that starts within a line reaches into one more, which its last column finds.
  template <class T>
  EMBEDLAB_INLINE void prefetch_at(uintptr_t address, bool straddles = true) const {
    EMBEDLAB_UNROLL
    for (size_t byte = 0; byte < Size * Lanes::kWidth * sizeof(T); byte += kLine) prefetch(address + byte);
    if (straddles) prefetch(address + last_col * sizeof(T));
  }
};

// Covers `vectors` vectors with tiles: calls body(size, first vector), `size` being a constant. After the
// largest come tiles of half the size.
template <int Largest, class Body>
EMBEDLAB_INLINE void for_tiles(int64_t vectors, Body&& body, int64_t first = 0) {
  for (; first + Largest <= vectors; first += Largest) body(std::integral_constant<int, Largest>{}, first);
  if constexpr (Largest > 1) {
    if (first < vectors) for_tiles<Largest / 2>(vectors, body, first);
  }
}

}  // namespace embedlab::cpu
