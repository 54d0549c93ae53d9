// The forward of embedding and gather: one kernel that copies bytes. An embedding is a gather of whole rows.
#pragma once

#include "cuda/checks.cuh"
#include "cuda/vectors.cuh"

namespace embedlab::gpu {

constexpr int kCopiesEach = kBatch / 2;

// Counts and strides are in words. I is 32-bit where all of them fit, which halves the address arithmetic.
template <class I>
struct Copy {
  I count;
  Axes<I> axes;
  Indices index;
  Strides<I> index_strides, source_strides;
  Bounds bounds;
};

template <class W, class I>
EMBEDLAB_KERNEL void copy_kernel(Copy<I> copy, const W* source, W* out) {
  Point<I> points[kCopiesEach];
#pragma unroll
  for (int u = 0; u < kCopiesEach; ++u) {
    points[u] = copy.axes[lesser<I>(item_number<I>(blockIdx.x, kCopiesEach, u), copy.count - 1)];
  }
  int64_t rows[kCopiesEach];
  load_indices(copy.index, rows, [&](int u) { return copy.index_strides(points[u]); });
  check_indices(copy.bounds, rows);

  W words[kCopiesEach] = {};
#pragma unroll
  for (int u = 0; u < kCopiesEach; ++u) {
    points[u].along = I(rows[u]);
    if (!copy.bounds.is_skipped(rows[u])) words[u] = __ldg(source + copy.source_strides(points[u]));
  }
#pragma unroll
  for (int u = 0; u < kCopiesEach; ++u) {
    const I position = item_number<I>(blockIdx.x, kCopiesEach, u);
    if (position < copy.count) out[position] = words[u];
  }
}

inline void copy_picks(const Cube& source, const Picks& picks, const Bounds& bounds, void* out) {
  if (picks.outer == 0 || picks.count == 0 || picks.inner == 0) return;
  const Strides<int64_t> index = strides_of(picks, picks.outer, picks.count, picks.inner);
  Strides<int64_t> from = strides_of(source, picks.outer, picks.rows, picks.inner);

  int bytes = source.element_size;
  int64_t inner = picks.inner;
  if (index.inner == 0 && from.inner == 1) {
    bytes = vector_bytes(
        {const_cast<void*>(source.data), source.dtype, bytes, 0, inner, from.outer | from.along, 1});
    const int merged = bytes / source.element_size;
    inner /= merged;
    from = {from.outer / merged, from.along / merged, 1};
  }

  const int64_t count = picks.outer * picks.count * inner;
  const int64_t reach = std::max({count, index(Point<int64_t>{picks.outer - 1, picks.count - 1, inner - 1}),
                                  from(Point<int64_t>{picks.outer - 1, picks.rows - 1, inner - 1})});
  const auto run = [&](auto word, auto position) {
    using W = decltype(word);
    using I = decltype(position);
    const Copy<I> copy{I(count),
                       {picks.count, inner},
                       picks.index,
                       {I(index.outer), I(index.along), I(index.inner)},
                       {I(from.outer), I(from.along), I(from.inner)},
                       bounds};
    launch("copy", copy_kernel<W, I>, grid_of(ceil_div(count, kCopiesEach)), copy,
           static_cast<const W*>(source.data), static_cast<W*>(out));
  };
  with_word(bytes, [&](auto word) {
    if (reach > kMaxCount || tuning.wide) run(word, uint64_t{});
    else run(word, uint32_t{});
  });
}

// A lookup that clips or divides, and so cannot copy bytes.
template <class T, int N>
EMBEDLAB_KERNEL void scaled_lookup_kernel(Matrix table, Entries entries, Cells cells, T* out) {
  const int64_t number = thread_number();
  if (number >= cells.count) return;
  const auto [i, vector] = cells[number];
  const int64_t row = checked_row(entries, i);
  Acc<T> values[N] = {};
  if (row != entries.padding) {
    const auto x = Vector<T, N>::load(column_start<T, N>(table, vector) + row * table.row_stride);
    const Acc<T> factor = clip_of<T>(entries, i);
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = clipped<T>(x[k], factor);
    if (entries.frequencies) divide_all(values, Acc<T>(entries.frequencies[i]));
  }
  Vector<T, N>::rounded(values).store(out + number * N);
}

inline void lookup(const Matrix& table, const Entries& entries, void* out) {
  if (table.cols == 0) return validate(entries, Bags{});
  if (!entries.clip && !entries.frequencies) {
    const Cube source{table.data, table.dtype, table.element_size, 0, table.row_stride, table.col_stride};
    const Picks picks{entries.indices, 1, entries.count, table.cols, 0, 1, 0, entries.rows, false};
    return copy_picks(source, picks, Bounds(entries), out);
  }
  with_vector(table.dtype, vector_bytes(table), [&](auto zero, auto n) {
    using T = decltype(zero);
    const Cells cells(entries.count, table.cols / n);
    launch("scaled_lookup", scaled_lookup_kernel<T, decltype(n)::value>, grid_of(cells.count), table, entries,
           cells, static_cast<T*>(out));
  });
}

}  // namespace embedlab::gpu
