// The bag of each entry and the size of each bag, which stock's backward reads.
#include "cpu/indices.h"
#include "cpu/kernels.h"

namespace embedlab::cpu {

void Kernels::describe_bags(Host& host, const Entries& entries, const Bags& bags,
                            const BagDetails& out) const {
  if (bags.offset_count > bags.count) out.sizes.set(bags.count, 0);
  if (bags.count == 0) return;
  const int64_t written = out.bag_of.data ? entries.count / bags.count + 1 : 1;
  for_ranges(host, bags.count, written * sizeof(int64_t), [&](int64_t first, int64_t stop) {
    for (int64_t b = first; b < stop; ++b) {
      const int64_t begin = bags.start(b, entries.count), end = bags.start(b + 1, entries.count);
      out.sizes.set(b, out.with_sizes ? count_unpadded(entries, begin, end) : 0);
      for (int64_t i = begin; out.bag_of.data && i < end; ++i) out.bag_of.set(i, b);
    }
  });
}

}  // namespace embedlab::cpu
