// Device-side checks of indices and offsets. Every kernel checks a value before it forms an address from it.
#pragma once

#include "cuda/grid.cuh"

namespace embedlab::gpu {

// Which index values are valid, and which valid one names nothing.
struct Bounds {
  int64_t rows, skipped;
  bool skips;

  explicit Bounds(const Entries& entries)
      : rows(entries.rows), skipped(entries.padding), skips(skipped >= 0) {}
  explicit Bounds(const Picks& picks) : rows(picks.rows), skipped(-1), skips(picks.skip_empty) {}

  EMBEDLAB_DEVICE bool is_skipped(int64_t row) const { return skips & (row == skipped); }
  EMBEDLAB_DEVICE bool is_valid(int64_t row) const {
    return (uint64_t(row) < uint64_t(rows)) | is_skipped(row);
  }
};

EMBEDLAB_DEVICE void assert_indices(bool valid) { device_assert(valid, "embedlab: index out of range"); }

EMBEDLAB_DEVICE int64_t checked_row(const Entries& entries, int64_t i) {
  const int64_t row = entries.indices[i];
  assert_indices(uint64_t(row) < uint64_t(entries.rows));
  return row;
}

// Reads a batch of indices. The test of their width stays outside the loop, so the loads go out together.
template <int Count, class Position>
EMBEDLAB_DEVICE void load_indices(const Indices& indices, int64_t (&rows)[Count], Position position) {
  if (indices.wide) {
#pragma unroll
    for (int u = 0; u < Count; ++u) rows[u] = __ldg(static_cast<const int64_t*>(indices.data) + position(u));
  } else {
#pragma unroll
    for (int u = 0; u < Count; ++u) rows[u] = __ldg(static_cast<const int32_t*>(indices.data) + position(u));
  }
}

// One branch for the batch: a branch per index would keep the row loads apart.
template <int Count>
EMBEDLAB_DEVICE void check_indices(const Bounds& bounds, const int64_t (&rows)[Count]) {
  bool valid = true;
#pragma unroll
  for (int u = 0; u < Count; ++u) valid &= bounds.is_valid(rows[u]);
  assert_indices(valid);
}

EMBEDLAB_DEVICE void assert_offsets(bool valid) {
  device_assert(valid,
                "embedlab: offsets must start at 0, never decrease and not exceed the number of indices");
}

EMBEDLAB_INLINE int64_t offset_count(const Bags& bags) { return bags.offsets.data ? bags.offset_count : 0; }

// The first bag starts at 0 whatever its offset says, so that `ignore_ends` has only a check to skip.
EMBEDLAB_DEVICE int64_t bag_start(const Bags& bags, int64_t bag, int64_t entries) {
  return bag == 0 ? 0 : bags.start(bag, entries);
}

// Does nothing where there is no such offset.
EMBEDLAB_DEVICE void check_offset(const Bags& bags, int64_t position, int64_t entries) {
  if (position >= offset_count(bags)) return;
  if (bags.ignore_ends && (position == 0 || position == bags.count)) return;
  const int64_t offset = bags.offsets[position];
  assert_offsets(position == 0 ? offset == 0
                               : bag_start(bags, position - 1, entries) <= offset && offset <= entries);
}

// Also clears `words` words of `bitmap`, which saves renorm a launch.
EMBEDLAB_KERNEL void validate_kernel(Entries entries, Bags bags, uint32_t* bitmap, int64_t words) {
  const int64_t i = thread_number();
  if (i < entries.count) checked_row(entries, i);
  check_offset(bags, i, entries.count);
  if (i < words) bitmap[i] = 0;
}

inline void validate(const Entries& entries, const Bags& bags, uint32_t* bitmap = nullptr,
                     int64_t words = 0) {
  launch("validate", validate_kernel, grid_of(std::max({entries.count, offset_count(bags), words})), entries,
         bags, bitmap, words);
}

}  // namespace embedlab::gpu
