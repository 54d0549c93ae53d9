// The two ways to sum rows into a dense table, with the same bits.
#pragma once

#include "cpu/sort.h"
#include "cpu/terms.h"

namespace embedlab::cpu {

// out[key] = the sum of grad[payload] over the key's words, for every key below `rows`.
void spread_sorted(Host&, const Matrix& grad, const Sorted&, int64_t rows, void* out);
// The same sums, added into the rows that have words.
void add_sorted(Host&, const Matrix& grad, const Sorted&, const Addend& into);
// Both again, for any terms that are listed in the words' order. A mean divides by the run's length.
void spread_sorted(Host&, const Terms&, const Sorted&, int64_t rows, bool mean, void* out,
                   int64_t out_stride);
void add_sorted(Host&, const Terms&, const Sorted&, const Addend& into);

bool suits_tiles(Host&, const Matrix& grad, const Entries&, const Bags&);
void spread_tiles(Host&, const Matrix& grad, const Entries&, const Bags&, void* out);

}  // namespace embedlab::cpu
