// The one problem behind every backward: add the term of each entry, a row of the gradient, to its target row.
// An elementwise gather has rows of one element. One whose index is expanded along the row has whole rows.
#pragma once

#include <numeric>

#include "cuda/bags.cuh"
#include "cuda/tally.cuh"

namespace embedlab::gpu {

// Where each entry goes.
struct Targets {
  uint32_t entries;
  int64_t count;  // of output rows, and the target of a skipped entry
  Indices index;
  Axes<uint32_t> axes;
  Strides<int64_t> strides;
  Bounds bounds;

  EMBEDLAB_DEVICE int64_t index_position(uint32_t i) const { return strides(axes[i]); }

  // `row` is the entry's index, already checked.
  EMBEDLAB_DEVICE int64_t target(uint32_t i, int64_t row) const {
    const Point<uint32_t> p = axes[i];
    return bounds.is_skipped(row) ? count : (p.outer * bounds.rows + row) * axes.inner.value + p.inner;
  }

  EMBEDLAB_DEVICE int64_t operator[](uint32_t i) const {
    const int64_t row = index[index_position(i)];
    assert_indices(bounds.is_valid(row));
    return target(i, row);
  }
};

// What each entry adds.
struct Terms {
  Matrix grad;
  Axes<uint32_t> axes;
  Strides<uint32_t> strides;  // from an entry's coordinates to its row of `grad`
  const uint32_t* bag_of;     // or that row itself, where offsets decide it
  Entries entries;
  Bags bags;
  const uint32_t* padded;  // per bag, for a mean with a padding row

  EMBEDLAB_INLINE bool weighted() const { return entries.weights || bags.mean; }

  EMBEDLAB_DEVICE uint32_t source(uint32_t i) const { return bag_of ? __ldg(bag_of + i) : strides(axes[i]); }

  template <class T>
  EMBEDLAB_DEVICE Acc<T> weight(uint32_t i, uint32_t bag) const {
    if (entries.weights) return widen(static_cast<const T*>(entries.weights)[i]);
    if (!bags.mean) return 1;
    const int64_t size = bags.start(bag + 1, entries.count) - bags.start(bag, entries.count);
    return Acc<T>(1) / Acc<T>(uint32_t(size) - (padded ? padded[bag] : 0));
  }

  template <class T, int N>
  EMBEDLAB_DEVICE Vector<T, N> load(uint32_t source, int64_t vector) const {
    return Vector<T, N>::load(column_start<T, N>(grad, vector) + source * grad.row_stride);
  }
};

struct Transpose {
  Targets targets;
  Terms terms;

  int64_t row_bytes() const { return terms.grad.cols * terms.grad.element_size; }
  void zero_output(Host& host, void* out) const {
    host.stage("embedlab::zero_fill");
    zero_bytes(out, targets.count * row_bytes());
  }
};

EMBEDLAB_KERNEL void find_bags_kernel(Bags bags, uint32_t entries, uint32_t* bag_of) {
  const int64_t i = thread_number();
  check_offset(bags, i, entries);
  if (i < entries) bag_of[i] = find_bag(bags, uint32_t(i), entries);
}

struct PaddedBagOf {
  Terms terms;

  EMBEDLAB_DEVICE int64_t operator()(int64_t i) const {
    return terms.entries.indices[i] == terms.entries.padding ? int64_t(terms.source(uint32_t(i))) : -1;
  }
};

// Checks the offsets on the way. The kernel that consumes the result checks the indices.
inline Terms bag_terms(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags) {
  const uint32_t count = checked_count(entries.count, "indices");
  checked_count(bags.count, "bags");
  Terms terms{grad, {bags.offsets.data ? 1 : lesser(bags.size, entries.count), 1}, {1, 0, 0}, nullptr, entries, bags,
              nullptr};
  if (bags.offsets.data) {
    uint32_t* bag_of = host.scratch_array<uint32_t>(count);
    launch("find_bags", find_bags_kernel, grid_of(std::max(entries.count, bags.offset_count)), bags, count, bag_of);
    terms.bag_of = bag_of;
  }
  if (bags.mean && entries.padding >= 0) terms.padded = tally(host, PaddedBagOf{terms}, count, bags.count);
  return terms;
}

inline Transpose transpose_of(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags) {
  const Terms terms = bag_terms(host, grad, entries, bags);
  return {{uint32_t(entries.count), entries.rows, entries.indices, {entries.count, 1}, {0, 1, 0}, Bounds(entries)},
          terms};
}

inline bool picks_rows(const Picks& picks) { return picks.inner > 1 && picks.inner_stride == 0; }

inline Transpose transpose_of(const Cube& grad, const Picks& picks) {
  const int64_t inner = picks_rows(picks) ? 1 : picks.inner, cols = picks_rows(picks) ? picks.inner : 1;
  const uint32_t entries = checked_count(picks.outer * picks.count * inner, "index elements");
  const Axes<uint32_t> axes(entries ? picks.count : 1, entries ? inner : 1);

  // Rows of the gradient are numbered in steps of the strides' common factor, so that 32 bits can name them.
  const Strides<int64_t> strides = strides_of(grad, picks.outer, picks.count, inner);
  const int64_t step = std::gcd(std::gcd(strides.outer, strides.along), strides.inner);
  const int64_t unit = std::max<int64_t>(step, 1);
  if (entries) {
    checked_count(strides(Point<int64_t>{picks.outer - 1, picks.count - 1, inner - 1}) / unit,
                  "elements between the first and the last of a strided gradient");
  }
  const Matrix rows{const_cast<void*>(grad.data), grad.dtype, grad.element_size, 0, cols, step, grad.inner_stride};
  return {{entries, picks.outer * picks.rows * inner, picks.index, axes,
           strides_of(picks, picks.outer, picks.count, inner), Bounds(picks)},
          {rows, axes, {uint32_t(strides.outer / unit), uint32_t(strides.along / unit), uint32_t(strides.inner / unit)},
           nullptr, Entries{}, Bags{}, nullptr}};
}

}  // namespace embedlab::gpu
