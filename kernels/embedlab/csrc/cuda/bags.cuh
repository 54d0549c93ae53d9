// Finding an entry's bag, and dealing out the chunks of bags so that a huge one is spread over the device.
#pragma once

#include "cuda/checks.cuh"
#include "cuda/levels.cuh"

namespace embedlab::gpu {

// The bag that holds entry i. It gallops from where equal bags would put it, so those cost two loads.
// Whatever the offsets hold, it reads only valid positions and returns a valid bag.
EMBEDLAB_DEVICE uint32_t find_bag(const Bags& bags, uint32_t i, uint32_t entries) {
  if (!bags.offsets.data) return i / uint32_t(bags.size);
  const uint32_t count = uint32_t(bags.count);
  const uint32_t guess = uint32_t(uint64_t(i) * count / entries);
  uint32_t low = 0, high = count;
  if (guess == 0 || bags.offsets[guess] <= i) {
    low = guess;
    for (uint32_t step = 1; step < high - low; step *= 2) {
      if (bags.offsets[low + step] <= i) low += step;
      else high = low + step;
    }
  } else {
    high = guess;
    for (uint32_t step = 1; step < high - low; step *= 2) {
      if (bags.offsets[high - step] <= i) low = high - step;
      else high -= step;
    }
  }
  while (high - low > 1) {
    const uint32_t middle = (low + high) / 2;
    if (bags.offsets[middle] <= i) low = middle;
    else high = middle;
  }
  return low;
}

struct BagChunk {
  uint32_t bag, begin, end;
  bool whole;    // it is the whole bag, which may be empty
  int64_t slot;  // or else where its partial result goes
};

// One worker per bag takes its first chunk. One per window of 64 entries takes the later chunk that starts
// there, if any, and records the run for the upper levels.
struct BagWork {
  Bags bags;
  uint32_t entries;
  int64_t longest;  // what the shapes say about the longest bag
  uint32_t windows;
  Run* runs;

  BagWork(Host& host, const Entries& all, const Bags& bags)
      : bags(bags),
        entries(checked_count(all.count, "indices")),
        longest(bags.offsets.data ? all.count : lesser(bags.size, all.count)),
        windows(longest > kChunk ? uint32_t(window_count(entries, kChunkBits)) : 0),
        runs(windows ? host.scratch_array<Run>(windows) : nullptr) {
    checked_count(bags.count, "bags");
  }

  int64_t workers() const { return windows + bags.count; }

  // Returns false for an idle worker. `leader` is true for one of a worker's threads.
  EMBEDLAB_DEVICE bool find(int64_t worker, bool leader, BagChunk& chunk) const {
    const bool later = worker < windows;
    const uint32_t position = later ? uint32_t(worker) * kChunk : 0;
    const uint32_t bag = later ? find_bag(bags, position, entries) : uint32_t(worker - windows);
    const int64_t begin = bag_start(bags, bag, entries), end = bags.start(bag + 1, entries);
    assert_offsets(0 <= begin && begin <= end && end <= entries);
    if (bag == 0) check_offset(bags, 0, entries);
    if (bag + 1 == bags.count) check_offset(bags, bags.count, entries);

    int64_t piece = 0;
    if (later) {
      if (leader) runs[worker] = {uint32_t(begin), uint32_t(end), bag};
      piece = (position - begin + kChunk - 1) >> kChunkBits;
      if (piece <= 0 || begin + piece * kChunk >= end) return false;
    }
    const int64_t first = begin + piece * kChunk;
    chunk = {bag, uint32_t(first), uint32_t(lesser(first + kChunk, end)), end - begin <= kChunk,
             slot_of(begin, piece, kChunkBits)};
    return true;
  }
};

// Loads the rows of a chunk, Count at a time. A row's address needs its index, so each batch would wait for
// memory twice. With prefetching, the next batch's indices travel together with this batch's rows.
//
// Prefetched is the type of the indices, or void for no prefetching. It is compiled in because widening an
// index on arrival would wait for it, and because prefetching takes more registers.
template <class T, int N, int Count, class Prefetched>
class RowLoader {
 public:
  // The chunk must not be empty.
  EMBEDLAB_DEVICE RowLoader(const T* column, int64_t row_stride, const Entries& entries,
                            const BagChunk& chunk)
      : column_(column), row_stride_(row_stride), entries_(entries), end_(chunk.end) {
    if (kPrefetch) fetch_indices(chunk.begin);
  }

  // Call it for each batch in turn. Bit u of the result says that x[u], of entry first + u, takes part.
  EMBEDLAB_DEVICE uint32_t load(uint32_t first, Vector<T, N> (&x)[Count]) {
    if (!kPrefetch) fetch_indices(first);
    bool valid = true;
#pragma unroll
    for (int u = 0; u < Count; ++u) valid &= uint64_t(rows_[u]) < uint64_t(entries_.rows);
    assert_indices(valid);

    uint32_t live = 0;
    const T* addresses[Count];
#pragma unroll
    for (int u = 0; u < Count; ++u) {
      addresses[u] = column_ + rows_[u] * row_stride_;
      live |= uint32_t((first + u < end_) & (rows_[u] != entries_.padding)) << u;
    }
    if (kPrefetch) {
      compute_now(live);  // or this batch's indices would stay in registers beside the next one's
      if (first + Count < end_) fetch_indices(first + Count);
    }
    // Unconditional, so that no branch parts the loads. A repeated last row or the padding row is in cache.
#pragma unroll
    for (int u = 0; u < Count; ++u) x[u] = Vector<T, N>::load(addresses[u]);
    return live;
  }

 private:
  static constexpr bool kPrefetch = !std::is_void_v<Prefetched>;

  EMBEDLAB_DEVICE void fetch_indices(uint32_t first) {
    const auto position = [&](int u) { return lesser(first + u, end_ - 1); };
    if constexpr (kPrefetch) {
      const auto* indices = static_cast<const Prefetched*>(entries_.indices.data);
#pragma unroll
      for (int u = 0; u < Count; ++u) rows_[u] = __ldg(indices + position(u));
    } else {
      load_indices(entries_.indices, rows_, position);
    }
  }

  const T* column_;
  int64_t row_stride_;
  const Entries& entries_;
  uint32_t end_;
  std::conditional_t<kPrefetch, Prefetched, int64_t> rows_[Count];
};

// Calls `body` with a null pointer to the type that RowLoader should prefetch.
template <class Body>
void with_prefetched(const Indices& indices, Body&& body) {
  if (!tuning.prefetch) body(static_cast<void*>(nullptr));
  else if (indices.wide) body(static_cast<int64_t*>(nullptr));
  else body(static_cast<int32_t*>(nullptr));
}

}  // namespace embedlab::gpu
