#include "cpu/sort.h"

#include <utility>

#include "cpu/kernels.h"

namespace embedlab::cpu {
namespace {

constexpr int kMaxDigitBits = 11;     // the lines being filled, one a bucket, should stay within the L2 cache
constexpr int64_t kFewWords = 96;     // below this, a comparison sort beats clearing and scanning histograms
constexpr int64_t kFillBlock = 2048;  // words are counted while they are still in the L1 cache

struct Digit {
  int shift;
  uint64_t mask;
};

void count_digits(const uint64_t* words, int64_t count, Digit digit, int64_t* __restrict histogram) {
  EMBEDLAB_UNROLL_BY(4)
  for (int64_t i = 0; i < count; ++i) ++histogram[words[i] >> digit.shift & digit.mask];
}

void distribute(const uint64_t* words, int64_t count, Digit digit, int64_t* __restrict cursor,
                uint64_t* __restrict to) {
  EMBEDLAB_UNROLL_BY(4)
  for (int64_t i = 0; i < count; ++i) to[cursor[words[i] >> digit.shift & digit.mask]++] = words[i];
}

}  // namespace

Sorted sort_words(Host& host, int64_t count, int64_t keys, bool drops, int64_t payloads,
                  const FillWords& fill) {
  host.stage("embedlab::sort");
  const int shift = bits_for(payloads), key_bits = bits_for(keys + drops);
  if (shift + key_bits > 64)
    throw std::length_error("embedlab: the table's size times the lookups must be below 2^64");
  uint64_t* words = host.scratch_array<uint64_t>(2 * count);
  uint64_t* other = words + count;

  if (count <= kFewWords || key_bits == 0) {
    fill(words, 0, count, shift);
    if (key_bits > 0) std::sort(words, words + count);
  } else {
    const int workers = workers_for(host, count * 16);
    const int widest = std::clamp(bits_for(count / workers) - 2, 4, kMaxDigitBits);
    const int passes = int(ceil_div(key_bits, widest)), digit_bits = int(ceil_div(key_bits, passes));
    const int64_t buckets = int64_t(1) << digit_bits;
    const PerWorker<int64_t> histograms(host, workers, buckets);

    for (int pass = 0; pass < passes; ++pass, std::swap(words, other)) {
      const Digit digit{shift + pass * digit_bits, uint64_t(buckets - 1)};
      for_workers(host, workers, [&](int worker) {
        std::fill_n(histograms[worker], buckets, 0);
        for (int64_t at = share(count, worker, workers), end = share(count, worker + 1, workers); at < end;
             at += kFillBlock) {
          const int64_t block = std::min(kFillBlock, end - at);
          if (pass == 0) fill(words, at, at + block, shift);
          count_digits(words + at, block, digit, histograms[worker]);
        }
      });
      int64_t start = 0;
      for (int64_t bucket = 0; bucket < buckets; ++bucket) {
        for (int worker = 0; worker < workers; ++worker)
          start += std::exchange(histograms[worker][bucket], start);
      }
      for_workers(host, workers, [&](int worker) {
        const int64_t begin = share(count, worker, workers);
        distribute(words + begin, share(count, worker + 1, workers) - begin, digit, histograms[worker],
                   other);
      });
    }
  }
  Sorted sorted{words, count, shift, reinterpret_cast<int64_t*>(other)};
  if (drops) sorted.count = sorted.lower_bound(keys);
  return sorted;
}

Sorted sort_entries(Host& host, const Entries& entries, const Bags* bags) {
  IndexGuard guard(entries.rows);
  const Bags singles{{}, 0, entries.count, 1};
  const Bags& sources = bags ? *bags : singles;
  const auto fill = [&](uint64_t* words, int64_t begin, int64_t end, int shift) {
    with_indices(entries.indices, [&](const auto* index) {
      const auto put = [=, check = guard.check(), padding = entries.padding, dropped = entries.rows](
                           int64_t i, int64_t source) {
        const int64_t row = check(index[i]);
        words[i] = uint64_t(row == padding ? dropped : row) << shift | source;
      };
      for_entries(sources, entries.count, begin, end, put);
    });
  };
  const Sorted sorted =
      sort_words(host, entries.count, entries.rows, entries.padding >= 0, sources.count, fill);
  guard.raise_if_failed(host);
  return sorted;
}

const int64_t* rank_runs(Host& host, const Sorted& sorted, int workers, int64_t tasks) {
  int64_t* ranks = host.scratch_array<int64_t>(tasks + 1);
  ranks[0] = 0;
  for_tasks(host, workers, tasks, [&](int64_t task, int) {
    ranks[task + 1] = sorted.count_runs(sorted.run_near(task, tasks), sorted.run_near(task + 1, tasks));
  });
  for (int64_t task = 0; task < tasks; ++task) ranks[task + 1] += ranks[task];
  return ranks;
}

void Kernels::count_frequencies(Host& host, const Entries& given, int64_t* out) const {
  Entries entries = given;
  entries.padding = -1;
  const Sorted sorted = sort_entries(host, entries, nullptr);
  for_runs(host, sorted, 16, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) out[sorted.payload(p)] = end - begin;
  });
}

}  // namespace embedlab::cpu
