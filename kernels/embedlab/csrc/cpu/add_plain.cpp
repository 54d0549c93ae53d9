// Sums of rows without weights.
#include "cpu/tile_loops.h"

namespace embedlab::cpu {
namespace {

// One-hot features make bags of one. Nothing need stay in registers then, so each row goes from end to end.
template <class T, class Lanes>
void copy_singles(const TileJob& job) {
  constexpr int64_t kWidth = Lanes::kWidth, kPerLine = std::max<int64_t>(kLine / (kWidth * sizeof(T)), 1);
  const int64_t cols = job.shape.cols, count = job.batch.count;
  const Tile<Lanes, 1> last(cols, ceil_div(cols, kWidth) - 1);
  const int64_t whole = (ceil_div(cols, kWidth) - 1) * kWidth;
  const int64_t ahead =
      job.shape.prefetch == Prefetch::none ? 0 : std::min(job.shape.ahead, rows_ahead(cols * sizeof(T)));
  const auto copy_all = [&, terms = job.terms, rows = job.batch.rows](auto streaming) EMBEDLAB_LAMBDA {
    const auto copy = [&](Lanes lanes, T* to, const T* from) EMBEDLAB_LAMBDA {
      if constexpr (requires { Lanes::copy(to, from, false); }) Lanes::copy(to, from, streaming);
      else lanes.store(to, typename Lanes::Value{} + lanes.load(from), streaming);
    };
    for (int64_t s = 0; s < count; ++s) {
      const T* const from = reinterpret_cast<const T*>(terms[s]);
      const T* const coming = reinterpret_cast<const T*>(terms[s + ahead]);
      T* const to = reinterpret_cast<T*>(rows[s]);
      int64_t c = 0;
      for (; c + kPerLine * kWidth <= whole; c += kPerLine * kWidth) {
        prefetch(coming + c);
        EMBEDLAB_UNROLL
        for (int k = 0; k < kPerLine; ++k) copy({}, to + c + k * kWidth, from + c + k * kWidth);
      }
      prefetch(coming + c), prefetch(coming + cols - 1);
      for (; c < whole; c += kWidth) copy({}, to + c, from + c);
      copy(last.edge, to + last.start, from + last.start);
    }
  };
  job.shape.streaming ? copy_all(std::true_type{}) : copy_all(std::false_type{});
}

}  // namespace

TileSums plain_tile_sums(Dtype dtype, int64_t cols) {
  TileSums sums = tile_sums<false>(dtype, cols);
  with_dtype(dtype, [&]<class T>(T) {
    with_row_lanes<T>(cols, [&]<class Lanes>(Lanes, auto) { sums.copy = copy_singles<T, Lanes>; });
  });
  return sums;
}

}  // namespace embedlab::cpu
