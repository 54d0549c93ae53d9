// The stable sort of entries by target. Skipped entries go last.
//
// A radix sort of a few thousand keys is all launch latency, so those take two launches of their own: tiles
// are sorted by counting, then each key adds up its ranks in all the tiles.
#pragma once

#include "cuda/transpose.cuh"
#include "cuda/zeros.cuh"

namespace embedlab::gpu {

constexpr int kTile = kMaxThreads;
constexpr uint32_t kAboveAllKeys = uint32_t(kMaxCount) + 1;

template <class Key>
struct Sorted {
  uint32_t count;
  Key skipped;  // the key of the skipped entries
  Buffers<Key> keys;
  Buffers<uint32_t> order;  // the entry at each sorted position
};

template <class Key>
EMBEDLAB_KERNEL void make_keys_kernel(Targets targets, Key* keys, uint32_t* order, Marks marks, Slice slice) {
  if (slice.zero()) return;
  const int64_t i = thread_number();
  if (i >= targets.entries) return;
  keys[i] = Key(targets[uint32_t(i)]);
  order[i] = uint32_t(i);
  marks.clear(i);
}

// Writes whole tiles. The last one is filled up with keys that sort behind all others.
EMBEDLAB_KERNEL void sort_tiles_kernel(Targets targets, uint32_t* keys, uint32_t* order, Marks marks,
                                       Slice slice) {
  if (slice.zero()) return;
  uint32_t* tile = shared_memory<uint32_t>();
  const uint32_t base = blockIdx.x * kTile, i = base + threadIdx.x;
  const uint32_t key = i < targets.entries ? uint32_t(targets[i]) : kAboveAllKeys;
  tile[threadIdx.x] = key;
  marks.clear(i);
  __syncthreads();
  uint32_t rank = 0;
#pragma unroll 32
  for (uint32_t other = 0; other < kTile; ++other) rank += tile[other] < key + (other < threadIdx.x);
  keys[base + rank] = key;
  order[base + rank] = i;
}

// A block places 32 neighbouring keys, and its warps share out the tiles to search.
EMBEDLAB_KERNEL void merge_tiles_kernel(Buffers<uint32_t> keys, Buffers<uint32_t> order, uint32_t count,
                                        Slice slice) {
  if (slice.zero()) return;
  constexpr int kWarps = kMaxThreads / kWarp, kSearches = 8;
  const uint32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const uint32_t position = blockIdx.x * kWarp + lane, own = position / kTile,
                 tiles = (count + kTile - 1) / kTile;
  const uint32_t key = keys.current[position];

  uint32_t rank = 0;
  for (uint32_t first = warp; first < tiles; first += kWarps * kSearches) {
    uint32_t at[kSearches], bounds[kSearches];
#pragma unroll
    for (int u = 0; u < kSearches; ++u) {
      const uint32_t tile = first + u * kWarps;
      at[u] = lesser(tile, tiles - 1) * kTile;
      // Equal keys come first if their tile does. Nothing is below 0, so those searches count nothing.
      bounds[u] = tile >= tiles || tile == own ? 0 : key + (tile < own);
      rank -= at[u];
    }
#pragma unroll
    for (int step = kTile / 2; step > 0; step /= 2) {
#pragma unroll
      for (int u = 0; u < kSearches; ++u)
        at[u] += __ldg(keys.current + at[u] + step - 1) < bounds[u] ? step : 0;
    }
#pragma unroll
    for (int u = 0; u < kSearches; ++u) rank += at[u] + (__ldg(keys.current + at[u]) < bounds[u]);
  }

  uint32_t* ranks = shared_memory<uint32_t>();
  ranks[threadIdx.x] = rank;
  __syncthreads();
  if (warp > 0 || position >= count) return;
  uint32_t place = position % kTile;
#pragma unroll
  for (int other = 0; other < kWarps; ++other) place += ranks[other * kWarp + lane];
  keys.spare[place] = key;
  order.spare[place] = order.current[position];
}

inline bool needs_wide_keys(const Targets& targets) { return targets.count > kMaxCount || tuning.wide; }

inline bool suits_merge_sort(const Targets& targets) {
  return !needs_wide_keys(targets) && targets.entries <= tuning.merge_limit;
}

// How many slices the sort zeroes. CUB's launches cannot take any.
inline int sort_slices(const Targets& targets) {
  return suits_merge_sort(targets) && targets.entries > kTile ? 2 : 1;
}

// There must be at least one entry, and no more words of marks than entries. Key must be uint64_t if
// there are more targets than kMaxCount.
template <class Key>
Sorted<Key> sort_entries(Host& host, const Targets& targets, ZeroFill& zeros) {
  host.stage("embedlab::sort");
  const uint32_t count = targets.entries;
  const int64_t tiles = ceil_div(count, kTile), capacity = tiles * kTile;
  Key* keys = host.scratch_array<Key>(2 * capacity);
  uint32_t* order = host.scratch_array<uint32_t>(2 * capacity);
  Sorted<Key> sorted{count, Key(targets.count), {keys, keys + capacity}, {order, order + capacity}};

  if constexpr (sizeof(Key) == 4) {
    if (suits_merge_sort(targets)) {
      constexpr int kShared = kMaxThreads * sizeof(uint32_t);
      launch_with_slice("sort_tiles", sort_tiles_kernel, {tiles, kTile, kShared}, zeros, targets, keys, order,
                        zeros.marks());
      if (tiles == 1) return sorted;
      launch_with_slice("merge_tiles", merge_tiles_kernel, {ceil_div(count, kWarp), kMaxThreads, kShared},
                        zeros, sorted.keys, sorted.order, count);
      sorted.keys.flip();
      sorted.order.flip();
      return sorted;
    }
  }
  launch_with_slice("make_keys", make_keys_kernel<Key>, grid_of(count), zeros, targets, keys, order,
                    zeros.marks());
  radix_sort(host, sorted.keys, sorted.order, count,
             std::max(bits_for(targets.count + targets.bounds.skips), 1));
  return sorted;
}

template <class Key>
EMBEDLAB_DEVICE bool starts_run(const Sorted<Key>& sorted, int64_t s) {
  const Key key = sorted.keys.current[s];
  return key != sorted.skipped && (s == 0 || sorted.keys.current[s - 1] != key);
}

template <class Key>
EMBEDLAB_KERNEL void flag_runs_kernel(Sorted<Key> sorted, uint32_t* flags) {
  const int64_t s = thread_number();
  if (s < sorted.count) flags[s] = starts_run(sorted, s);
}

template <class Key>
EMBEDLAB_KERNEL void number_runs_kernel(Sorted<Key> sorted, uint32_t* numbers, int64_t* places) {
  const int64_t s = thread_number();
  if (s >= sorted.count) return;
  const Key key = sorted.keys.current[s];
  const uint32_t number = key == sorted.skipped ? sorted.count : numbers[s] - 1;
  numbers[s] = number;
  if (starts_run(sorted, s)) places[number] = int64_t(key);
}

// Replaces each key by the number of its run. That makes a coalesced result dense, and wide keys narrow.
// `places_for(runs)` gets the device address of the number of runs, and returns where their old keys go.
template <class Key, class PlacesFor>
Sorted<uint32_t> number_runs(Host& host, const Sorted<Key>& sorted, PlacesFor places_for) {
  uint32_t* numbers = reinterpret_cast<uint32_t*>(sorted.keys.spare);
  launch("flag_runs", flag_runs_kernel<Key>, grid_of(sorted.count), sorted, numbers);
  inclusive_sum(host, numbers, sorted.count);
  int64_t* places = places_for(numbers + sorted.count - 1);
  launch("number_runs", number_runs_kernel<Key>, grid_of(sorted.count), sorted, numbers, places);
  return {
      sorted.count, sorted.count, {numbers, reinterpret_cast<uint32_t*>(sorted.keys.current)}, sorted.order};
}

}  // namespace embedlab::gpu
