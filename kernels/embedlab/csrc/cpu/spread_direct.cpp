// The backward without a sort, for narrow tables that fit in the cache and are hit often.
//
// Each worker owns a range of rows, reads all the indices, and adds its own terms in source order. As in
// chunked_sums.h, a row's sum moves to a list when a term finds its chunk full, and that list is the next
// level.
#include "cpu/memory.h"
#include "cpu/spread.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kBatch = 1024, kAhead = 24;

template <class A>
struct ChunkedRows {
  A* sums;
  uint8_t* counts;
  int64_t cols;
  A* spilled_sums;
  int64_t* spilled_rows;
  int64_t spills = 0;

  // Each full chunk spills once, and may bring its row's last chunk along.
  static int64_t spill_capacity(int64_t terms) { return 2 * (terms / kChunk); }

  template <class T>
  EMBEDLAB_INLINE void add(int64_t row, const T* term, A weight) {
    using Lanes = Simd<T>;
    if (__builtin_expect(counts[row]++ == kChunk, 0)) spill(row), counts[row] = 1;
    A* const sum = sums + row * cols;
    EMBEDLAB_UNROLL_BY(4)
    for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
      write(sum + c,
            Lanes::fma(Lanes::splat(weight), Lanes::load(term + c), read<typename Lanes::Value>(sum + c)));
    }
  }

  void finish() {
    while (spills > 0) {
      for (int64_t s = 0, full = spills; s < full; ++s) {
        if (counts[spilled_rows[s]]) spill(spilled_rows[s]);
      }
      // The next level's spills overwrite entries that have been read already.
      const int64_t terms = spills;
      spills = 0;
      for (int64_t s = 0; s < terms; ++s) add(spilled_rows[s], spilled_sums + s * cols, A(1));
    }
  }

  EMBEDLAB_INLINE void spill(int64_t row) {
    std::copy_n(sums + row * cols, cols, spilled_sums + spills * cols);
    std::fill_n(sums + row * cols, cols, A(0));
    spilled_rows[spills++] = row;
    counts[row] = 0;
  }
};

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

// `Vectors` is a row's length, or 0 if that is only known at run time.
template <class T, int Vectors>
__attribute__((noinline)) void add_listed(ChunkedRows<Acc<T>>& shared, const uint64_t* own, int64_t listed,
                                          const T* const* terms, const Acc<T>* weights) {
  ChunkedRows<Acc<T>> rows = shared;
  if constexpr (Vectors > 0) rows.cols = Vectors * Simd<T>::kWidth;
  const auto prefetch_term = [&](uint64_t word) EMBEDLAB_LAMBDA {
    const uintptr_t sum = uintptr_t(rows.sums) + (word >> 32) * rows.cols * sizeof(Acc<T>);
    for (size_t byte = 0; byte < rows.cols * sizeof(Acc<T>); byte += kLine) prefetch(sum + byte);
    prefetch(terms[uint32_t(word)]);
  };
  for (int64_t k = 0; k < std::min(kAhead, listed); ++k) prefetch_term(own[k]);
  for (int64_t k = 0; k < listed; ++k) {
    const uint64_t word = own[k];
    if (k + kAhead < listed) prefetch_term(own[k + kAhead]);
    rows.add(word >> 32, terms[uint32_t(word)], weights[uint32_t(word)]);
  }
  shared.spills = rows.spills;
}

template <class T>
void add_own_rows(ChunkedRows<Acc<T>> rows, int64_t first, int64_t count, const Matrix grad,
                  const Entries entries, const Bags& bags, const Acc<T>* means, IndexGuard::Check check) {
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
    switch (grad.cols / Simd<T>::kWidth) {
      case 1: add_listed<T, 1>(rows, own, listed, terms, weights); break;
      case 2: add_listed<T, 2>(rows, own, listed, terms, weights); break;
      case 4: add_listed<T, 4>(rows, own, listed, terms, weights); break;
      default: add_listed<T, 0>(rows, own, listed, terms, weights);
    }
  }
  rows.finish();
}

}  // namespace

bool suits_direct(Host& host, const Matrix& grad, const Entries& entries) {
  const int64_t workers = direct_workers(host, entries),
                sum_bytes = grad.cols * std::max(grad.element_size, 4);
  const int64_t table_bytes = entries.rows * sum_bytes;
  // Half-precision sums need a float32 table, and each worker lists its own chunk sums. Together with the
  // counts, they may take no more memory than a sort could.
  const int64_t spills = ChunkedRows<float>::spill_capacity(entries.count);
  const int64_t scratch =
      (grad.element_size > 2 ? 0 : table_bytes) + spills * ((workers - 1) * sum_bytes + workers * 8);
  const bool fits = scratch <= 23 * entries.count + 3 * entries.rows * workers;
  return fits && sum_bytes > 0 && sum_bytes % 32 == 0 && workers <= 4 && sum_bytes * workers <= 256 &&
         table_bytes <= workers * (4 << 20) && entries.rows >= 64 * workers && entries.count >= entries.rows;
}

void spread_directly(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags, void* out) {
  host.stage("embedlab::reduce");
  IndexGuard guard(entries.rows);
  with_dtype(grad.dtype, [&]<class T>(T) {
    using A = Acc<T>;
    constexpr bool kInPlace = std::is_same_v<T, A>;
    const int workers = direct_workers(host, entries);
    const int64_t cols = grad.cols, capacity = ChunkedRows<A>::spill_capacity(entries.count);
    A* const all_sums = kInPlace ? static_cast<A*>(out) : host.scratch_array<A>(entries.rows * cols);
    const PerWorker<uint8_t> counts(host, workers, ceil_div(entries.rows, workers));
    const PerWorker<A> spilled_sums(host, workers, capacity * cols);
    const PerWorker<int64_t> spilled_rows(host, workers, capacity);
    const A* const means = mean_weights<T>(host, entries, bags);

    for_workers(host, workers, [&](int worker) {
      const int64_t first = share(entries.rows, worker, workers),
                    count = share(entries.rows, worker + 1, workers) - first;
      A* const sums = all_sums + first * cols;
      memset(sums, 0, count * cols * sizeof(A));
      memset(counts[worker], 0, count);
      add_own_rows<T>({sums, counts[worker], cols, spilled_sums[worker], spilled_rows[worker]}, first, count,
                      grad, entries, bags, means, guard.check());
      for (int64_t c = 0; !kInPlace && c < count * cols; c += Simd<T>::kWidth) {
        Simd<T>::store(static_cast<T*>(out) + first * cols + c, read<typename Simd<T>::Value>(sums + c));
      }
    });
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
