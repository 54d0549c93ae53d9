// Sums of narrow rows with no sort at all, for a table whose accumulators fit in a core's cache.
//
// One worker walks the entries in source order, adds each term to its row's accumulators, and then writes the
// table. A row's accumulators are whole vectors, laid out as the registers of tiles.h.
#include "cpu/chunked_sums.h"
#include "cpu/partition.h"
#include "cpu/row_lanes.h"
#include "cpu/spread.h"
#include "cpu/tiles.h"

namespace embedlab::cpu {
namespace {

// The sort sums wider rows faster, in registers. Once it has several blocks it also runs on every thread, and
// then this limit is for all of them together.
constexpr int64_t kWidestSumBytes = 128;
constexpr int64_t kCachedBytes = 512 << 10;
// Accumulators larger than this may take no more memory than the sort's buffers would.
constexpr int64_t kSmallBytes = 128 << 10, kScratchPerEntry = 16;
// Every accumulator is cleared and rounded, where the sort only writes a zero.
constexpr int64_t kMostSumBytesPerEntry = 256;

template <class Lanes>
struct Row {
  int64_t whole;  // the vectors before the last one
  Tile<Lanes, 1> last;

  // Calls visit(lanes, the vector's number, its column).
  template <class Visit>
  EMBEDLAB_INLINE void for_vectors(Visit visit) const {
    EMBEDLAB_UNROLL_BY(1)
    for (int64_t k = 0; k < whole; ++k) visit(Lanes{}, k, k * Lanes::kWidth);
    visit(last.edge, whole, last.start);
  }
};

template <class T, class Lanes>
void add_entries(ChunkedSums<Acc<T>, true> sums, const Row<Lanes> given, const Matrix grad,
                 const Entries entries, const Bags bags, const Acc<T>* means, IndexGuard::Check check) {
  using Value = typename Lanes::Value;
  const T* const weights = static_cast<const T*>(entries.weights);
  const auto add_all = [&](const auto* index, const Row<Lanes> row) EMBEDLAB_LAMBDA {
    for_entries(bags, entries.count, 0, entries.count, [&](int64_t i, int64_t bag) EMBEDLAB_LAMBDA {
      const T* const term = static_cast<const T*>(grad.data) + bag * grad.row_stride;
      const Value weight = Lanes::splat(weights ? widen(weights[i]) : means ? means[bag] : 1);
      Value* const sum = reinterpret_cast<Value*>(sums.counted(check(index[i])));
      row.for_vectors([&](Lanes lanes, int64_t k, int64_t col)
                          EMBEDLAB_LAMBDA { sum[k] = Lanes::fma(weight, lanes.load(term + col), sum[k]); });
    });
  };
  with_indices(entries.indices, [&](const auto* index) EMBEDLAB_LAMBDA {
    if (given.whole == 0) add_all(index, {0, given.last});  // a constant, which removes the inner loop
    else add_all(index, given);
  });
  sums.finish();
}

template <class T, class Lanes>
void sum_directly(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                  const Output into) {
  using Value = typename Lanes::Value;
  using Sums = ChunkedSums<Acc<T>, true>;
  const int64_t rows = entries.rows, vectors = ceil_div(grad.cols, Lanes::kWidth),
                cols = vectors * Lanes::kWidth;
  const Row<Lanes> row{vectors - 1, {grad.cols, vectors - 1}};
  // One allocation, because a small call feels each.
  const int64_t sum_bytes = rows * vectors * sizeof(Value),
                spill_bytes = Sums::spill_bytes(entries.count, cols);
  char* const scratch = host.scratch_array<char>(sum_bytes + spill_bytes + rows);
  const Sums sums(reinterpret_cast<Acc<T>*>(scratch),
                  reinterpret_cast<uint8_t*>(scratch + sum_bytes + spill_bytes), scratch + sum_bytes, cols);
  host.stage("embedlab::reduce");
  sums.clear(rows);
  IndexGuard guard(rows);
  add_entries<T>(sums, row, grad, entries, bags, mean_weights<T>(host, entries, bags), guard.check());
  guard.raise_if_failed(host);
  if (entries.padding >= 0) std::fill_n(sums.sums() + entries.padding * cols, cols, 0);

  const Value alpha = Lanes::splat(Acc<T>(into.alpha));
  for (int64_t r = 0; r < rows; ++r) {
    Value* const sum = reinterpret_cast<Value*>(sums.sums()) + r * vectors;
    T* const to = static_cast<T*>(into.data) + r * into.row_stride;
    if (into.adds) {  // all are read before any is written, as the last two vectors may share columns
      if (!sums.counts()[r]) continue;
      row.for_vectors([&](Lanes lanes, int64_t k, int64_t col)
                          EMBEDLAB_LAMBDA { sum[k] = Lanes::fma(alpha, sum[k], lanes.load(to + col)); });
    }
    row.for_vectors([&](Lanes lanes, int64_t k, int64_t col)
                        EMBEDLAB_LAMBDA { lanes.store(to + col, sum[k]); });
  }
}

}  // namespace

bool suits_direct(Host& host, const Matrix& grad, const Entries& entries) {
  const int64_t sum_bytes =
      ceil_div(grad.cols * std::max(grad.element_size, 4), kWidestVector) * kWidestVector;
  const int threads = entries.count <= kBlockWords ? 1 : host.threads();
  const int64_t most_bytes = std::min(std::clamp(kScratchPerEntry * entries.count, kSmallBytes, kCachedBytes),
                                      kMostSumBytesPerEntry * entries.count);
  return sum_bytes > 0 && sum_bytes * threads <= kWidestSumBytes && entries.rows > 0 &&
         entries.rows <= most_bytes / sum_bytes;
}

void spread_direct(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                   const Output& output) {
  with_dtype(grad.dtype, [&]<class T>(T) {
    with_row_lanes<T>(grad.cols, [&]<class Lanes>(Lanes, auto) {
      sum_directly<T, Lanes>(host, grad, entries, bags, output);
    });
  });
}

}  // namespace embedlab::cpu
