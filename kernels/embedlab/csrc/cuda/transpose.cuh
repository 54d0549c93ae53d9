// The one problem behind every backward: add the term of each entry, a row of the gradient, to its target
// row. An elementwise gather has rows of one element. One whose index is expanded along the row has whole
// rows.
#pragma once

#include <numeric>

#include "cuda/bags.cuh"
#include "cuda/tally.cuh"

namespace embedlab::gpu {

// Where each entry goes. An entry's coordinates are those of a gather's index, or (bag, place in it, 0).
struct Targets {
  uint32_t entries;
  uint32_t longest;  // the most entries that can share a target
  int64_t count;     // of output rows, and the target of a skipped entry
  Indices index;
  Axes<uint32_t> axes;
  Strides<int64_t> strides;  // of the index
  int64_t outer_pitch;       // output rows from one outer coordinate to the next
  Bounds bounds;

  // `row` is the entry's index, already checked.
  EMBEDLAB_DEVICE int64_t target(const Point<uint32_t>& p, int64_t row) const {
    return bounds.is_skipped(row) ? count : p.outer * outer_pitch + row * axes.inner.value + p.inner;
  }

  EMBEDLAB_DEVICE int64_t operator[](uint32_t i) const {
    const Point<uint32_t> point = axes[i];
    const int64_t row = index[strides(point)];
    assert_indices(bounds.is_valid(row));
    return target(point, row);
  }
};

// What each entry adds.
struct Terms {
  Matrix grad;
  Axes<uint32_t> axes;        // the same as the targets'
  Strides<uint32_t> strides;  // from an entry's coordinates to its row of `grad`
  const uint32_t* bag_of;     // or that row itself, where offsets decide it
  Entries entries;
  Bags bags;
  const uint32_t* padded;  // per bag, for a mean with a padding row

  EMBEDLAB_INLINE bool weighted() const { return entries.weights || bags.mean; }

  EMBEDLAB_DEVICE uint32_t source(uint32_t i, const Point<uint32_t>& point) const {
    return bag_of ? __ldg(bag_of + i) : strides(point);
  }
  EMBEDLAB_DEVICE uint32_t source(uint32_t i) const { return source(i, axes[i]); }

  template <class T, int Count>
  EMBEDLAB_DEVICE void load_weights(const uint32_t (&positions)[Count], const uint32_t (&sources)[Count],
                                    Acc<T> (&weights)[Count]) const {
    if (!bags.mean) return load_sample_weights<T>(entries, positions, weights);
    int64_t begins[Count], ends[Count];
    if (bags.offsets.data) {
      load_indices(bags.offsets, begins, [&](int u) { return sources[u]; });
      load_indices(bags.offsets, ends,
                   [&](int u) { return lesser(sources[u] + 1, uint32_t(bags.count - 1)); });
    }
    uint32_t sizes[Count];
#pragma unroll
    for (int u = 0; u < Count; ++u) {
      sizes[u] = uint32_t(bags.size);
      if (bags.offsets.data) {
        const int64_t end = sources[u] + 1 < bags.count ? ends[u] : entries.count;
        sizes[u] = uint32_t(end - (sources[u] ? begins[u] : 0));
      }
      sizes[u] -= padded ? __ldg(padded + sources[u]) : 0;
    }
#pragma unroll
    for (int u = 0; u < Count; ++u) weights[u] = Acc<T>(1) / Acc<T>(sizes[u]);
  }

  template <class T>
  EMBEDLAB_DEVICE Acc<T> weight(uint32_t i, uint32_t source) const {
    const uint32_t positions[] = {i}, sources[] = {source};
    Acc<T> weights[1];
    load_weights<T>(positions, sources, weights);
    return weights[0];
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

struct BagOfPadding {
  Entries entries;
  Bags bags;

  EMBEDLAB_DEVICE int64_t operator()(int64_t i) const {
    if (entries.indices[i] != entries.padding) return -1;
    return find_bag(bags, uint32_t(i), uint32_t(entries.count));
  }
};

// For each bag.
inline const uint32_t* count_padding(Host& host, const Entries& entries, const Bags& bags) {
  return tally(host, BagOfPadding{entries, bags}, entries.count, bags.count);
}

// Checks the offsets on the way. The kernel that consumes the result checks the indices.
inline Terms bag_terms(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags) {
  const uint32_t count = checked_count(entries.count, "indices");
  checked_count(bags.count, "bags");
  Terms terms{grad,      {bags.offsets.data ? 1 : lesser(bags.size, entries.count), 1},
              {1, 0, 0}, nullptr,
              entries,   bags,
              nullptr};
  if (bags.offsets.data) {
    uint32_t* bag_of = host.scratch_array<uint32_t>(count);
    launch("find_bags", find_bags_kernel, grid_of(std::max(entries.count, bags.offset_count)), bags, count,
           bag_of);
    terms.bag_of = bag_of;
  }
  if (bags.mean && entries.padding >= 0) terms.padded = count_padding(host, entries, bags);
  return terms;
}

inline Transpose transpose_of(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags) {
  const Terms terms = bag_terms(host, grad, entries, bags);
  const uint32_t count = uint32_t(entries.count);
  const Strides<int64_t> strides{terms.axes.along.value, 1, 0};
  return {{count, count, entries.rows, entries.indices, terms.axes, strides, 0, Bounds(entries)}, terms};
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
  const Matrix rows{
      const_cast<void*>(grad.data), grad.dtype, grad.element_size, 0, cols, step, grad.inner_stride};
  const Strides<uint32_t> steps{uint32_t(strides.outer / unit), uint32_t(strides.along / unit),
                                uint32_t(strides.inner / unit)};
  const Targets targets{entries,
                        axes.along.value,
                        picks.outer * picks.rows * inner,
                        picks.index,
                        axes,
                        strides_of(picks, picks.outer, picks.count, inner),
                        picks.rows * inner,
                        Bounds(picks)};
  return {targets, {rows, axes, steps, nullptr, Entries{}, Bags{}, nullptr}};
}

}  // namespace embedlab::gpu
