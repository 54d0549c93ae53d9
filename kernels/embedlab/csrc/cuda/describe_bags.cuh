// The bag of each entry and the size of each bag, which stock's backward reads.
#pragma once

#include "cuda/transpose.cuh"

namespace embedlab::gpu {

// `padded` counts each bag's padding, or is null.
EMBEDLAB_KERNEL void describe_bags_kernel(Bags bags, uint32_t entries, const uint32_t* padded,
                                          BagDetails out) {
  const int64_t i = thread_number();
  if (i < entries && out.bag_of.data) out.bag_of.set(i, find_bag(bags, uint32_t(i), entries));
  if (i >= bags.offset_count) return;
  int64_t size = 0;
  if (out.with_sizes && i < bags.count)
    size = bags.start(i + 1, entries) - bag_start(bags, i, entries) - (padded ? padded[i] : 0);
  out.sizes.set(i, size);
}

inline void describe_bags(Host& host, const Entries& entries, const Bags& bags, const BagDetails& out) {
  const uint32_t count = checked_count(entries.count, "indices");
  const bool has_padding = out.with_sizes && entries.padding >= 0 && count > 0;
  const uint32_t* padded = has_padding ? count_padding(host, entries, bags) : nullptr;
  launch("describe_bags", describe_bags_kernel, grid_of(std::max(entries.count, bags.offset_count)), bags,
         count, padded, out);
}

}  // namespace embedlab::gpu
