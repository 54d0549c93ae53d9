// Counting with integer atomics, whose result has no order. Each block first counts in a small hashed table
// in shared memory, so a hot key reaches its global counter once per block.
#pragma once

#include "cuda/checks.cuh"

namespace embedlab::gpu {

constexpr int kTallySlots = 1024;
constexpr int kTalliesEach = 4;

// `key_of(i)` is the counter of item i, or negative for none.
template <class KeyOf>
EMBEDLAB_KERNEL void tally_kernel(KeyOf key_of, int64_t items, uint32_t* counters) {
  using Tag = unsigned long long;
  constexpr Tag kFree = ~Tag(0);
  Tag* tags = shared_memory<Tag>();
  uint32_t* counts = reinterpret_cast<uint32_t*>(tags + kTallySlots);
  for (int slot = threadIdx.x; slot < kTallySlots; slot += blockDim.x) {
    tags[slot] = kFree;
    counts[slot] = 0;
  }
  __syncthreads();
  for (int u = 0; u < kTalliesEach; ++u) {
    const int64_t i = item_number(blockIdx.x, kTalliesEach, u);
    const int64_t key = i < items ? key_of(i) : -1;
    if (key < 0) continue;
    const int slot = (uint32_t(key) * 0x9e3779b1u >> 16) % kTallySlots;
    const Tag owner = atomicCAS(tags + slot, kFree, Tag(key));
    if (owner == kFree || owner == Tag(key)) atomicAdd(counts + slot, 1u);
    else atomicAdd(counters + key, 1u);
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < kTallySlots; slot += blockDim.x) {
    if (counts[slot]) atomicAdd(counters + tags[slot], counts[slot]);
  }
}

template <class KeyOf>
const uint32_t* tally(Host& host, const KeyOf& key_of, int64_t items, int64_t keys) {
  uint32_t* counters = host.scratch_array<uint32_t>(keys);
  zero_bytes(counters, keys * sizeof(uint32_t));
  const Grid grid{ceil_div(checked_count(items, "indices"), kMaxThreads * kTalliesEach), kMaxThreads,
                  kTallySlots * int(sizeof(uint64_t) + sizeof(uint32_t))};
  launch("tally", tally_kernel<KeyOf>, grid, key_of, items, counters);
  return counters;
}

struct RowOf {
  Entries entries;

  EMBEDLAB_DEVICE int64_t operator()(int64_t i) const { return checked_row(entries, i); }
};

EMBEDLAB_KERNEL void read_tally_kernel(Entries entries, const uint32_t* counters, int64_t* out) {
  const int64_t i = thread_number();
  if (i < entries.count) out[i] = counters[entries.indices[i]];
}

inline void count_frequencies(Host& host, const Entries& entries, int64_t* out) {
  if (entries.count == 0) return;
  const uint32_t* counters = tally(host, RowOf{entries}, entries.count, entries.rows);
  launch("read_tally", read_tally_kernel, grid_of(entries.count), entries, counters, out);
}

}  // namespace embedlab::gpu
