// Turns the bags of many tables, given table after table, into bags of one stacked table, sample after
// sample.
#include <string>

#include "cpu/indices.h"
#include "cpu/kernels.h"

namespace embedlab::cpu {
namespace {

// Returns whether every id lay within its own table.
template <class Index, class Offset, class Row>
bool interleave_samples(const Index* index, const Offset* offsets, const Tables tables, int64_t begin,
                        int64_t end, Row* rows, Offset* starts, int64_t* sources) {
  int64_t to = 0;
  for (int64_t t = 0; t < tables.count; ++t)
    to += offsets[t * tables.batch + begin] - offsets[t * tables.batch];
  bool valid = true;
  for (int64_t b = begin; b < end; ++b) {
    for (int64_t t = 0; t < tables.count; ++t) {
      const uint64_t first_row = tables.starts[t], bound = tables.starts[t + 1] - first_row;
      const int64_t from = offsets[t * tables.batch + b], count = offsets[t * tables.batch + b + 1] - from;
      starts[b * tables.count + t] = Offset(to);
      for (int64_t k = 0; k < count; ++k) {
        const uint64_t id = index[from + k];
        valid &= id < bound;
        rows[to + k] = Row(first_row + id);
      }
      for (int64_t k = 0; sources && k < count; ++k) sources[to + k] = from + k;
      to += count;
    }
  }
  return valid;
}

void raise_first_bad_id(const Entries& entries, const Bags& bags, const Tables& tables) {
  for (int64_t t = 0; t < tables.count; ++t) {
    const int64_t rows = tables.starts[t + 1] - tables.starts[t];
    for (int64_t i = bags.offsets[t * tables.batch]; i < bags.offsets[(t + 1) * tables.batch]; ++i) {
      if (uint64_t(entries.indices[i]) < uint64_t(rows)) continue;
      throw std::runtime_error("indices[" + std::to_string(i) + "] is " + std::to_string(entries.indices[i]) +
                               ", which is not in the valid range [0, " + std::to_string(rows) +
                               ") of table " + std::to_string(t));
    }
  }
}

}  // namespace

void Kernels::interleave(Host& host, const Entries& entries, const Bags& bags, const Tables& tables,
                         const Interleaved& out) const {
  check_offsets(host, bags, entries.count);
  if (const int64_t last = bags.offsets[bags.count]; last != entries.count) {
    throw std::runtime_error("offsets must end with the number of indices, " + std::to_string(entries.count) +
                             ", but end with " + std::to_string(last));
  }
  if (tables.batch == 0) return;
  host.stage("embedlab::interleave");
  std::atomic<bool> valid = true;
  const int64_t sample_bytes = 12 * (tables.count + entries.count / tables.batch);
  for_ranges(host, tables.batch, sample_bytes, [&](int64_t begin, int64_t end) {
    with_indices(entries.indices, [&](const auto* index) {
      with_indices(bags.offsets, [&]<class Offset>(const Offset* offsets) {
        const auto into = [&](auto* rows) {
          return interleave_samples(index, offsets, tables, begin, end, rows,
                                    static_cast<Offset*>(out.offsets.data), out.sources);
        };
        if (!(out.rows.wide ? into(static_cast<int64_t*>(out.rows.data))
                            : into(static_cast<int32_t*>(out.rows.data))))
          valid = false;
      });
    });
  });
  if (!valid) raise_first_bad_id(entries, bags, tables);
}

}  // namespace embedlab::cpu
