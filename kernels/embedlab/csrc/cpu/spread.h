// What the row scatters share with the elementwise ones, for an index that picks whole rows.
#pragma once

#include "cpu/sort.h"

namespace embedlab::cpu {

// out[key] = the sum of grad[payload] over the key's words, for every key below `rows`.
void spread_sorted(Host&, const Matrix& grad, const Sorted&, int64_t rows, void* out);

}  // namespace embedlab::cpu
