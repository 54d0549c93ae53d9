// The three ways to sum rows into a dense table, with the same bits.
#pragma once

#include "cpu/sort.h"
#include "cpu/terms.h"

namespace embedlab::cpu {

// Where sums go: into existing values, or, without `adds`, over all of a fresh and contiguous `data`.
struct Output : Addend {
  bool adds;

  bool is_plain_add() const { return adds && !old && mean == Mean::none; }
};

// out[key] = the sum of grad[payload] over the key's words, for every key below `rows`.
void spread_sorted(Host&, const Matrix& grad, const Sorted&, int64_t rows, void* out);
// The same sums, added into the rows that have words.
void add_sorted(Host&, const Matrix& grad, const Sorted&, int64_t rows, const Addend& into);
// Both again, for any terms that are listed in the words' order. A mean divides by the run's length.
void spread_sorted(Host&, const Terms&, const Sorted&, int64_t rows, bool mean, void* out,
                   int64_t out_stride);
void add_sorted(Host&, const Terms&, const Sorted&, int64_t rows, const Addend& into);

bool suits_direct(Host&, const Matrix& grad, const Entries&);
// An add has no padding, and neither `old` nor `mean`.
void spread_direct(Host&, const Matrix& grad, const Entries&, const Bags&, const Output&);

bool suits_tiles(Host&, const Matrix& grad, const Entries&, const Bags&);
void spread_tiles(Host&, const Matrix& grad, const Entries&, const Bags&, void* out);

}  // namespace embedlab::cpu
