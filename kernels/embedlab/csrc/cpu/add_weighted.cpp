// Sums of rows with a weight for each term.
#include "cpu/tile_loops.h"

namespace embedlab::cpu {

TileSums weighted_tile_sums(Dtype dtype, int64_t cols) { return tile_sums<true>(dtype, cols); }

}  // namespace embedlab::cpu
