#include "cpu/sort.h"

#include <utility>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/partition.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kFewWords = 48;       // up to here, a comparison sort beats clearing a histogram
constexpr int64_t kBucketWords = 4096;  // a bucket and its copy stay close to the L1 cache

int passes_for(int64_t count, int bits) {
  return count <= kFewWords ? 0 : int(ceil_div(bits, std::min(bits_for(count), kMaxDigitBits)));
}

// Sorts by the `bits` bits at `shift`, going back and forth between two buffers. Returns the one it ends in.
uint64_t* sort_locally(uint64_t* words, uint64_t* other, int64_t count, int shift, int bits) {
  if (count <= kFewWords) std::sort(words, words + count);
  const int passes = passes_for(count, bits), digit_bits = passes ? int(ceil_div(bits, passes)) : 0;
  int64_t ends[1 << kMaxDigitBits];
  for (int pass = 0; pass < passes; ++pass, std::swap(words, other)) {
    counting_pass(words, count, {shift + pass * digit_bits, digit_bits}, ends, other);
  }
  return words;
}

// Splits the words by their keys' top bits. Each worker then collects whole buckets and sorts them in its
// cache.
void sort_in_buckets(Host& host, int64_t count, int shift, int key_bits, const FillWords& fill,
                     uint64_t* split, uint64_t* sorted) {
  const int workers = workers_for(host, count * 8);
  const int top_bits = std::min({key_bits, bits_for(count / kBucketWords), kMaxDigitBits}),
            low_bits = key_bits - top_bits;
  const Partition partition(
      host, workers, count, {shift + low_bits, top_bits},
      [&](uint64_t* words, int64_t begin, int64_t end) { fill(words, begin, end, shift); }, split, sorted);
  const int64_t buckets = partition.buckets();
  const auto size = [&](int64_t bucket) { return partition.size(bucket); };
  const auto finish = [&](int64_t bucket, uint64_t* words, uint64_t* other) {
    const uint64_t* result = sort_locally(words, other, size(bucket), shift, low_bits);
    if (result != sorted + partition.start(bucket))
      std::copy_n(result, size(bucket), sorted + partition.start(bucket));
  };
  // A bucket too large for a worker's buffer waits until `split` is free to serve as one.
  const int64_t capacity = low_bits ? std::min(4 * kBlockWords, count / (4 * workers)) : 0;
  const PerWorker<uint64_t> buffers(host, workers, capacity);
  std::vector<int64_t> oversized;
  for (int64_t bucket = 0; low_bits && bucket < buckets; ++bucket) {
    if (size(bucket) > capacity) oversized.push_back(bucket);
  }

  for_workers(host, workers, [&](int worker) {
    const auto first_bucket = [&](int w) {
      return first_where(0, buckets, [&](int64_t b) {
        return partition.start(b) + size(b) / 2 >= share(count, w, workers);
      });
    };
    for (int64_t bucket = first_bucket(worker), stop = first_bucket(worker + 1); bucket < stop; ++bucket) {
      const bool now = size(bucket) <= capacity;
      uint64_t *words = sorted + partition.start(bucket), *other = buffers[worker];
      if (now && passes_for(size(bucket), low_bits) % 2) std::swap(words, other);
      uint64_t* to = words;
      partition.for_pieces(
          bucket, [&](const uint64_t* begin, const uint64_t* end) { to = std::copy(begin, end, to); });
      if (now) finish(bucket, words, other);
    }
  });
  if (oversized.empty()) return;
  for_tasks(host, std::min<int>(workers, oversized.size()), oversized.size(), [&](int64_t task, int) {
    const int64_t bucket = oversized[task];
    uint64_t* const words = sorted + partition.start(bucket);
    if (!std::is_sorted(words, words + size(bucket))) finish(bucket, words, split + partition.start(bucket));
  });
}

}  // namespace

void list_entries(const Entries& entries, const Bags& bags, IndexGuard::Check check, int64_t dropped,
                  int shift, int64_t begin, int64_t end, uint64_t* words) {
  with_indices(entries.indices, [&](const auto* index) {
    for_entries(bags, entries.count, begin, end, [=, padding = entries.padding](int64_t i, int64_t bag) {
      const int64_t row = check(index[i]);
      words[i - begin] = uint64_t(row == padding ? dropped : row) << shift | bag;
    });
  });
}

Sorted sort_words(Host& host, int64_t count, int64_t keys, bool drops, int64_t payloads,
                  const FillWords& fill) {
  host.stage("embedlab::sort");
  const int shift = bits_for(payloads), key_bits = bits_for(keys + drops);
  if (shift + key_bits > 63)
    throw std::length_error("embedlab: the table's size times the lookups must be below 2^61");
  uint64_t* const first = host.scratch_array<uint64_t>(2 * count);
  uint64_t* const second = first + count;
  uint64_t* words = first;
  if (count <= kBlockWords) {
    fill(first, 0, count, shift);
    words = sort_locally(first, second, count, shift, key_bits);
  } else {
    sort_in_buckets(host, count, shift, key_bits, fill, second, first);
  }
  Sorted sorted{words, count, shift, reinterpret_cast<int64_t*>(words == first ? second : first)};
  if (drops) sorted.count = sorted.lower_bound(keys);
  return sorted;
}

Sorted sort_entries(Host& host, const Entries& entries, const Bags* bags) {
  IndexGuard guard(entries.rows);
  const Bags singles{{}, 0, entries.count, 1};
  const Bags& sources = bags ? *bags : singles;
  const auto fill = [&](uint64_t* words, int64_t begin, int64_t end, int shift) {
    list_entries(entries, sources, guard.check(), entries.rows, shift, begin, end, words);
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

Sorted sort_with_padding(Host& host, Entries entries) {
  entries.padding = -1;
  return sort_entries(host, entries, nullptr);
}

void Kernels::count_frequencies(Host& host, const Entries& entries, int64_t* out) const {
  const Sorted sorted = sort_with_padding(host, entries);
  for_runs(host, sorted, 16, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) out[sorted.payload(p)] = end - begin;
  });
}

}  // namespace embedlab::cpu
