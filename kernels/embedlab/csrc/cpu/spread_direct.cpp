// The backward without a sort, for narrow tables that fit in the cache and are hit often.
//
// Each worker owns a range of rows, reads all the indices, and adds its own terms in source order.
#include "cpu/chunked_sums.h"
#include "cpu/spread.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kBatch = 1024, kAhead = 24;

// Each worker reads every index, and the sort shares its work out. So this pays only for a few workers,
constexpr int64_t kMostWorkers = 4;
// and only while rows are narrow: the sort costs the same at any width, and sums wide rows in registers.
constexpr int64_t kMostSumBytes = 256;     // of a row, times the workers
constexpr int64_t kCachedBytes = 4 << 20;  // of sums for each worker, which stay in its share of the L3 cache
constexpr int64_t kFewestRows = 64;        // for each worker; with fewer, one hot row leaves the others idle
// What a sort may take for each entry, and for each row and worker, less the counts here.
constexpr int64_t kScratchPerEntry = 23, kScratchPerRow = 3;

int direct_workers(Host& host, const Entries& entries) { return workers_for(host, entries.count * kLine); }

// Lists the entries whose row lies in [first, first + count), as (row - first) << 32 | position.
// Ownership is unpredictable, so every entry is written and only the owned ones are kept.
template <class Index>
__attribute__((noinline)) int64_t list_own(const Index* index, int64_t size, int64_t first, uint64_t count,
                                           int64_t padding, IndexGuard::Check check, uint64_t* own) {
  int64_t listed = 0, i = 0;
  const auto list = [&](int64_t row, int64_t at) EMBEDLAB_LAMBDA {
    own[listed] = uint64_t(row - first) << 32 | at;
    listed += (uint64_t(row - first) < count) & (row != padding);
  };
  for (; i + 4 <= size; i += 4) {
    int64_t rows[4];
    prefetch(uintptr_t(index + i) + kBatch * sizeof(Index));
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) rows[k] = check(index[i + k]);
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) list(rows[k], i + k);
  }
  for (; i < size; ++i) list(check(index[i]), i);
  return listed;
}

template <class T, class Sums>
__attribute__((noinline)) void add_listed(Sums& shared, const uint64_t* own, int64_t listed,
                                          const T* const* terms, const Acc<T>* weights) {
  Sums rows = shared;  // a copy that the stores below cannot alias
  const auto prefetch_term = [&](uint64_t word) EMBEDLAB_LAMBDA {
    rows.prefetch_slot(word >> 32);
    prefetch(terms[uint32_t(word)]);
  };
  for (int64_t k = 0; k < std::min(kAhead, listed); ++k) prefetch_term(own[k]);
  for (int64_t k = 0; k < listed; ++k) {
    const uint64_t word = own[k];
    if (k + kAhead < listed) prefetch_term(own[k + kAhead]);
    rows.add(word >> 32, terms[uint32_t(word)], weights[uint32_t(word)]);
  }
  shared = rows;
}

template <class T, class Sums>
void add_own_rows(Sums rows, int64_t first, int64_t count, const Matrix grad, const Entries entries,
                  const Bags& bags, const Acc<T>* means, IndexGuard::Check check) {
  uint64_t own[kBatch];
  const T* terms[kBatch];
  Acc<T> weights[kBatch];
  std::fill_n(weights, kBatch, Acc<T>(1));
  for (int64_t begin = 0; begin < entries.count; begin += kBatch) {
    const int64_t end = std::min(begin + kBatch, entries.count);
    for_entries(bags, entries.count, begin, end, [&](int64_t i, int64_t b) {
      terms[i - begin] = static_cast<const T*>(grad.data) + b * grad.row_stride;
    });
    if (means)
      for_entries(bags, entries.count, begin, end,
                  [&](int64_t i, int64_t b) { weights[i - begin] = means[b]; });
    for (int64_t i = begin; entries.weights && i < end; ++i)
      weights[i - begin] = widen(static_cast<const T*>(entries.weights)[i]);
    int64_t listed = 0;
    with_indices(entries.indices, [&](const auto* index) {
      listed = list_own(index + begin, end - begin, first, count, entries.padding, check, own);
    });
    add_listed(rows, own, listed, terms, weights);
  }
  rows.finish();
}

}  // namespace

bool suits_direct(Host& host, const Matrix& grad, const Entries& entries) {
  const int64_t workers = direct_workers(host, entries),
                sum_bytes = grad.cols * std::max(grad.element_size, 4);
  const int64_t table_bytes = entries.rows * sum_bytes;
  // Half-precision sums need a float32 table, and each worker lists its own chunk sums.
  const int64_t spills = ChunkedSums<float, 0>::spill_bytes(entries.count, sum_bytes / 4);
  const int64_t scratch =
      (grad.element_size > 2 ? 0 : table_bytes) + spills * workers - 2 * (entries.count / kChunk) * sum_bytes;
  const bool fits = scratch <= kScratchPerEntry * entries.count + kScratchPerRow * entries.rows * workers;
  return fits && sum_bytes > 0 && sum_bytes % sizeof(Block) == 0 && workers <= kMostWorkers &&
         sum_bytes * workers <= kMostSumBytes && table_bytes <= workers * kCachedBytes &&
         entries.rows >= kFewestRows * workers && entries.count >= entries.rows;
}

void spread_directly(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags, void* out) {
  host.stage("embedlab::reduce");
  IndexGuard guard(entries.rows);
  with_dtype(grad.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    constexpr bool kInPlace = std::is_same_v<T, A>;
    const int workers = direct_workers(host, entries);
    const int64_t cols = grad.cols;
    A* const all_sums = kInPlace ? static_cast<A*>(out) : host.scratch_array<A>(entries.rows * cols);
    const PerWorker<uint8_t> counts(host, workers, ceil_div(entries.rows, workers));
    const PerWorker<char> spills(host, workers, ChunkedSums<A, 0>::spill_bytes(entries.count, cols));
    const A* const means = mean_weights<T>(host, entries, bags);

    for_workers(host, workers, [&](int worker) {
      const int64_t first = share(entries.rows, worker, workers),
                    count = share(entries.rows, worker + 1, workers) - first;
      A* const sums = all_sums + first * cols;
      const auto add = [&]<int Vectors>() {
        ChunkedSums<A, Vectors * Simd<T>::kWidth> rows(sums, counts[worker], spills[worker], cols);
        rows.clear(count);
        add_own_rows<T>(rows, first, count, grad, entries, bags, means, guard.check());
      };
      switch (cols / Simd<T>::kWidth) {
        case 1: add.template operator()<1>(); break;
        case 2: add.template operator()<2>(); break;
        case 4: add.template operator()<4>(); break;
        default: add.template operator()<0>();
      }
      for (int64_t c = 0; !kInPlace && c < count * cols; c += Simd<T>::kWidth) {
        Simd<T>::store(static_cast<T*>(out) + first * cols + c, read<typename Simd<T>::Value>(sums + c));
      }
    });
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
