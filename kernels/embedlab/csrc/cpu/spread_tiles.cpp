// The backward without a full sort, for narrow rows that are hit often.
//
// There a sort costs more than the sums, and so do the mispredicted ends of its short runs. One partition by
// the row's top bits gives each tile of the table its terms in source order. A worker adds them to
// accumulators in its cache, and writes the tile once.
#include <numbers>

#include "cpu/chunked_sums.h"
#include "cpu/partition.h"
#include "cpu/spread.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kTileBytes = 128 << 10;  // of accumulators, which stay in the L2 cache
constexpr int64_t kTilesPerWorker = 8;     // at least, so that a hot tile leaves the others some work
constexpr int64_t kScratchPerEntry = 6;    // bytes of accumulators: less than the sort's second buffer
// Terms that are prefetched. Rows of over two vectors have more lines each, so fewer keep as many in flight.
constexpr int64_t kNarrowAhead = 32, kWideAhead = 16;

// Where the sort is faster. Few entries are sorted on one core, within its cache.
constexpr int64_t kFewestEntries = 8192;
// The sort costs the same at any width, and sums wide rows in registers.
constexpr int64_t kWidestSumBytes = 512;
// So it does long runs, unless a row is a single vector.
constexpr int64_t kLongRun = 64;
// Every accumulator is rounded and cleared, where the sort only writes a zero.
constexpr int64_t kMostSumBytesPerEntry = 256;
// Wider rows than a line, from a gradient that no cache holds, wait for memory either way.
constexpr int64_t kCachedGradBytes = 32 << 20;
// One worker has a whole tile, where the sort shares a hot row out. A tile may hold this many even shares.
constexpr double kMostShares = 1.25;
constexpr int64_t kSamples = 128;

struct Tiling {
  int64_t sum_bytes;  // of a row
  int workers, bits;
  int64_t tiles;

  Tiling(Host& host, const Matrix& grad, const Entries& entries)
      : sum_bytes(grad.cols * std::max(grad.element_size, 4)),
        workers(workers_for(host, entries.count * kLine + entries.rows * sum_bytes)) {
    const int64_t bytes = std::min(kTileBytes, entries.count * kScratchPerEntry / workers);
    const int64_t most = std::min(bytes / (sum_bytes + 1), entries.rows / (kTilesPerWorker * workers));
    bits = std::max(bits_for(most + 1) - 1, 0);
    tiles = ceil_div(entries.rows, rows());
  }

  int64_t rows() const { return int64_t(1) << bits; }
  // Padding goes to a tile past the table, which nobody sums.
  int64_t dropped() const { return tiles * rows(); }

  // Judged by a sample. Steps of the golden ratio follow no period that a batch may have.
  bool is_balanced(const Entries& entries) const {
    std::vector<int> hits(tiles);
    for (int64_t k = 0; k < kSamples; ++k) {
      const double turns = k * std::numbers::phi;
      const int64_t row = entries.indices[int64_t((turns - int64_t(turns)) * entries.count)];
      if (row < 0 || row >= entries.rows || row == entries.padding) continue;
      if (++hits[row >> bits] * workers > kMostShares * kSamples) return false;
    }
    return true;
  }
};

// A word is a row, a bag and, with sample weights, a position.
struct Layout {
  int position_bits, shift;

  Layout(const Entries& entries, const Bags& bags)
      : position_bits(entries.weights ? bits_for(entries.count) : 0),
        shift(position_bits + bits_for(bags.count)) {}
};

template <class T>
struct Sources {
  Layout layout;
  const T* grad;
  int64_t stride;
  const Acc<T>* means;  // of each bag, or null
  const T* weights;     // of each position, or null
};

template <class T, class Lanes, int Vectors, bool Weighted>
void add_words(ChunkedSums<Acc<T>, true>& shared, const Sources<T>& given, int64_t slots, const uint64_t* at,
               const uint64_t* end) {
  ChunkedSums<Acc<T>, true> sums = shared;  // copies that the stores below cannot alias
  const Sources<T> from = given;
  const int shift = from.layout.shift, position_bits = Weighted ? from.layout.position_bits : 0;
  const uint64_t payloads = (uint64_t(1) << shift) - 1, positions = (uint64_t(1) << position_bits) - 1;
  const int64_t row_bytes = sums.cols() * sizeof(T), ahead = Vectors ? kNarrowAhead : kWideAhead;
  const auto bag_in = [&](uint64_t word) EMBEDLAB_LAMBDA { return (word & payloads) >> position_bits; };
  const auto weight_in = [&](uint64_t word) EMBEDLAB_LAMBDA {
    return from.weights ? widen(from.weights[word & positions]) : from.means[bag_in(word)];
  };
  const auto fetch = [&](uint64_t word) EMBEDLAB_LAMBDA {
    const T* const row = from.grad + bag_in(word) * from.stride;
    if constexpr (Vectors == 0) prefetch_span(row, row_bytes);
    else if constexpr (Vectors == 1 || Lanes::kWidth == 1) prefetch(row);
    else prefetch(row), prefetch(uintptr_t(row) + row_bytes - 1);
    if (Weighted && from.weights) prefetch(from.weights + (word & positions));
  };
  for (int64_t k = 0; k < std::min(ahead, end - at); ++k) fetch(at[k]);
  for (; at < end; ++at) {
    if (end - at > ahead) fetch(at[ahead]);
    const uint64_t word = *at;
    sums.template add<Lanes, Vectors>(word >> shift & (slots - 1), from.grad + bag_in(word) * from.stride,
                                      Weighted ? weight_in(word) : 1);
  }
  shared = sums;
}

template <class T, bool Weighted>
auto adder_for(int64_t cols) {
  constexpr int kWidth = Simd<T>::kWidth, kHalf = HalfSimd<T>::kWidth;
  if (cols > 2 * kWidth) return add_words<T, Simd<T>, 0, Weighted>;
  if (cols > kWidth) return add_words<T, Simd<T>, 2, Weighted>;
  if (cols == kWidth) return add_words<T, Simd<T>, 1, Weighted>;
  if (cols > kHalf) return add_words<T, HalfSimd<T>, 2, Weighted>;
  if (cols == kHalf) return add_words<T, HalfSimd<T>, 1, Weighted>;
  if (cols == 3) return add_words<T, Scalar<T>, 3, Weighted>;
  return cols == 2 ? add_words<T, Scalar<T>, 2, Weighted> : add_words<T, Scalar<T>, 1, Weighted>;
}

template <class T>
void add_tiles(Host& host, const Tiling& tiling, const Partition& partition, const Sources<T>& sources,
               int64_t rows, int64_t cols, T* out) {
  using Sums = ChunkedSums<Acc<T>, true>;
  host.stage("embedlab::reduce");
  const int64_t slots = tiling.rows();
  Accumulators<Acc<T>, true> all(host, tiling.workers, slots, cols);
  // Each tile has its own part of one list, so that a hot tile's room is not set aside for every worker.
  char* const spills = host.scratch_array<char>(Sums::spill_bytes(partition.start(tiling.tiles), cols));
  const bool streaming = worth_streaming(rows * cols * sizeof(T)) && slots * cols * sizeof(T) % kLine == 0;
  const auto add = sources.weights || sources.means ? adder_for<T, true>(cols) : adder_for<T, false>(cols);

  for_tasks(host, tiling.workers, tiling.tiles, [&](int64_t tile, int worker) {
    Sums sums = all.of(worker, spills + Sums::spill_bytes(partition.start(tile), cols));
    partition.for_pieces(
        tile, [&](const uint64_t* at, const uint64_t* end) { add(sums, sources, slots, at, end); });
    sums.finish();
    drain(out + tile * slots * cols, sums.sums(), std::min(slots, rows - tile * slots) * cols, streaming);
    memset(sums.counts(), 0, slots);
  });
}

}  // namespace

bool suits_tiles(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags) {
  if (grad.cols == 0 || entries.rows == 0 || entries.count < kFewestEntries) return false;
  const Tiling tiling(host, grad, entries);
  const int64_t row_bytes = grad.cols * grad.element_size;
  const bool fits =
      tiling.tiles < 1 << kMaxDigitBits && Layout(entries, bags).shift + bits_for(tiling.dropped() + 1) < 64;
  const bool long_runs =
      entries.count / kLongRun >= entries.rows && tiling.sum_bytes > int64_t(sizeof(Block));
  const bool sparse = entries.rows > kMostSumBytesPerEntry * entries.count / tiling.sum_bytes;
  const bool memory_bound = row_bytes > kLine && grad.rows * row_bytes > kCachedGradBytes;
  return fits && tiling.sum_bytes <= kWidestSumBytes && !long_runs && !sparse && !memory_bound &&
         tiling.is_balanced(entries);
}

void spread_tiles(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags, void* out) {
  host.stage("embedlab::sort");
  const Tiling tiling(host, grad, entries);
  const Layout layout(entries, bags);
  IndexGuard guard(entries.rows);
  const auto fill = [&](uint64_t* words, int64_t begin, int64_t end) {
    list_entries(entries, bags, guard.check(), tiling.dropped(), layout.shift, begin, end, words);
    const uint64_t payloads = (uint64_t(1) << layout.shift) - 1;
    for (int64_t i = begin; entries.weights && i < end; ++i, ++words)
      *words = (*words & ~payloads) | (*words & payloads) << layout.position_bits | i;
  };
  const Digit digit{layout.shift + tiling.bits, bits_for(tiling.tiles + (entries.padding >= 0))};
  const Partition partition(host, workers_for(host, entries.count * 2 * sizeof(uint64_t)), entries.count,
                            digit, fill, host.scratch_array<uint64_t>(entries.count), nullptr);
  guard.raise_if_failed(host);
  with_dtype(grad.dtype, [&]<class T>(T) {
    const Sources<T> from{layout, static_cast<const T*>(grad.data), grad.row_stride,
                          mean_weights<T>(host, entries, bags), static_cast<const T*>(entries.weights)};
    add_tiles(host, tiling, partition, from, entries.rows, grad.cols, static_cast<T*>(out));
  });
}

}  // namespace embedlab::cpu
