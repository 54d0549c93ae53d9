// Turns the bags of many tables, given table after table, into bags of one stacked table, sample after
// sample.
//
// It needs no scan. The entries before sample b are those of each table's first b bags, which that table's
// own offsets count. So there are two launches, however many tables there are.
#pragma once

#include "cuda/bags.cuh"

namespace embedlab::gpu {

// A thread takes a sample. Sums are unsigned, since another thread may be the one to refuse an offset.
EMBEDLAB_KERNEL void interleave_offsets_kernel(Bags bags, int64_t entries, Tables tables,
                                               MutableIndices offsets) {
  const int64_t sample = thread_number();
  if (sample == 0) {
    check_offset(bags, 0, entries);
    device_assert(bags.offsets[bags.count] == entries,
                  "embedlab: offsets must end with the number of indices");
  }
  if (sample >= tables.batch) return;
  uint64_t start = 0;
#pragma unroll 4
  for (int64_t t = 0; t < tables.count; ++t)
    start += uint64_t(bags.offsets[t * tables.batch + sample]) - uint64_t(bags.offsets[t * tables.batch]);
  bool valid = true;
#pragma unroll 4
  for (int64_t t = 0; t < tables.count; ++t) {
    const int64_t bag = t * tables.batch + sample, begin = bags.offsets[bag], end = bags.offsets[bag + 1];
    valid &= (begin <= end) & (end <= entries);
    offsets.set(sample * tables.count + t, start);
    start += uint64_t(end) - uint64_t(begin);
  }
  assert_offsets(valid);
}

// A thread takes an entry. The launch before has checked the offsets.
EMBEDLAB_KERNEL void interleave_ids_kernel(Entries entries, Bags bags, Tables tables, Divisor<uint32_t> batch,
                                           Interleaved out) {
  const int64_t i = thread_number();
  if (i >= entries.count) return;
  const uint64_t id = entries.indices[i];
  const uint32_t bag = find_bag(bags, uint32_t(i), uint32_t(entries.count));
  const auto [table, sample] = batch.divide(bag);
  const uint64_t first_row = tables.starts[table];
  device_assert(id < tables.starts[table + 1] - first_row, "embedlab: index out of range of its table");
  const Indices starts{out.offsets.data, out.offsets.wide};
  const int64_t to = starts[sample * tables.count + table] + i - bags.offsets[bag];
  out.rows.set(to, first_row + id);
  if (out.sources) out.sources[to] = i;
}

inline void interleave(Host& host, const Entries& entries, const Bags& bags, const Tables& tables,
                       const Interleaved& out) {
  checked_count(entries.count, "indices");
  checked_count(bags.count, "bags");
  host.stage("embedlab::interleave");
  launch("interleave_offsets", interleave_offsets_kernel, grid_of(std::max<int64_t>(tables.batch, 1)), bags,
         entries.count, tables, out.offsets);
  launch("interleave_ids", interleave_ids_kernel, grid_of(entries.count), entries, bags, tables,
         Divisor<uint32_t>(tables.batch), out);
}

}  // namespace embedlab::gpu
