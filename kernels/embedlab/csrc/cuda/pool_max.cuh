// The forward of max bags.
//
// A NaN wins only as the first entry of its bag, which a later piece cannot know. So a piece of a long bag
// reports, per column, where its first greatest number is, and notes where its first entry is. The last level
// lets that entry win in the columns where it is NaN.
#pragma once

#include "cuda/bags.cuh"

namespace embedlab::gpu {

constexpr uint32_t kNowhere = 0xffffffff;

template <class A>
EMBEDLAB_DEVICE bool beats(A value, A best, uint32_t best_at, bool nan_may_lead) {
  return best_at == kNowhere ? nan_may_lead || value == value : value > best;
}

EMBEDLAB_DEVICE int64_t row_at(const Entries& entries, uint32_t position) {
  return position == kNowhere ? -1 : entries.indices[position];
}

template <class Index, int N>
EMBEDLAB_DEVICE void store_rows(Index* argmax, const Entries& entries, const uint32_t (&at)[N]) {
  Index rows[N];
#pragma unroll
  for (int k = 0; k < N; ++k) rows[k] = Index(row_at(entries, at[k]));
  store_array(argmax, rows);
}

template <int N>
EMBEDLAB_DEVICE void store_argmax(const MutableIndices& argmax, int64_t element, const Entries& entries,
                                  const uint32_t (&at)[N]) {
  if (!argmax.data) return;
  if (argmax.wide) store_rows(static_cast<int64_t*>(argmax.data) + element, entries, at);
  else store_rows(static_cast<int32_t*>(argmax.data) + element, entries, at);
}

// Left to itself, nvcc loads each 16-bit row of a max bag only after it has compared the one before. This
// makes the first row seem to depend on all. It changes nothing, because no position has its top bit set.
template <class T, int N, int Count>
EMBEDLAB_DEVICE void wait_for_all(Vector<T, N> (&x)[Count], uint32_t position) {
  if constexpr (sizeof(T) * N == 16) {
    uint32_t zero = 0;
#pragma unroll
    for (int u = 0; u < Count; ++u) zero |= x[u].bits.x;
    zero &= uint32_t(int32_t(position) >> 31);
    const uint4 first = x[0].bits;
    x[0].bits = {first.x | zero, first.y | zero, first.z | zero, first.w | zero};
  }
}

// Returns the position of the chunk's first entry that is not padding.
template <bool Clipped, class Prefetched, class T, int N>
EMBEDLAB_DEVICE uint32_t scan_chunk(const T* column, int64_t row_stride, const Entries& entries,
                                    const BagChunk& chunk, Acc<T> (&best)[N], uint32_t (&at)[N]) {
  constexpr int kCount = Clipped ? kBatch / 2 : kBatch;
  if (chunk.begin == chunk.end) return kNowhere;
  RowLoader<T, N, kCount, Prefetched> loader(column, row_stride, entries, chunk);
  uint32_t leader = kNowhere;
#pragma unroll 1
  for (uint32_t first = chunk.begin; first < chunk.end; first += kCount) {
    Vector<T, N> x[kCount];
    const uint32_t live = loader.load(first, x);
    if (leader == kNowhere && live) leader = first + __ffs(live) - 1;
    wait_for_all(x, first);
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      const Acc<T> factor = Clipped ? clip_of<T>(entries, lesser(first + u, chunk.end - 1)) : Acc<T>(1);
#pragma unroll
      for (int k = 0; k < N; ++k) {
        const Acc<T> value = Clipped ? clipped<T>(x[u][k], factor) : x[u][k];
        const bool wins = (live >> u & 1) & beats(value, best[k], at[k], chunk.whole);
        best[k] = wins ? value : best[k];
        at[k] = wins ? first + u : at[k];
      }
    }
  }
  return leader;
}

template <class T, int N, class Prefetched>
EMBEDLAB_KERNEL void pool_max_kernel(Matrix table, Entries entries, BagWork work, Cells cells,
                                     Partials<uint32_t> partials, T* out, MutableIndices argmax) {
  if (thread_number() >= cells.count) return;
  partials.tickets.clear(cells.count);
  const auto [worker, vector] = cells[thread_number()];
  BagChunk chunk;
  if (!work.find(worker, vector == 0, chunk)) return;

  const T* column = column_start<T, N>(table, vector);
  Acc<T> best[N] = {};
  uint32_t at[N];
#pragma unroll
  for (int k = 0; k < N; ++k) at[k] = kNowhere;
  const uint32_t leader =
      entries.clip ? scan_chunk<true, Prefetched>(column, table.row_stride, entries, chunk, best, at)
                   : scan_chunk<false, Prefetched>(column, table.row_stride, entries, chunk, best, at);
  if (chunk.whole) {
    const int64_t element = chunk.bag * table.cols + vector * N;
    Vector<T, N>::rounded(best).store(out + element);
    store_argmax(argmax, element, entries, at);
  } else {
    store_array(partials.row(chunk.slot) + vector * N, at);
    if (vector == 0) partials.notes[chunk.slot] = leader;
  }
}

// The first level has checked the index at every position that it reports.
template <class T>
EMBEDLAB_DEVICE Acc<T> value_at(const Matrix& table, const Entries& entries, uint32_t position,
                                int64_t column) {
  const T* row = static_cast<const T*>(table.data) + entries.indices[position] * table.row_stride;
  return clipped<T>(widen(row[column * table.col_stride]), clip_of<T>(entries, position));
}

// A lane has the same columns at every level, so its tickets cover all that it reads.
template <class T>
EMBEDLAB_DEVICE void compare_pieces(const Matrix& table, const Entries& entries, const Merge& merge,
                                    int64_t lane, const Partials<uint32_t>& partials, T* out,
                                    const MutableIndices& argmax) {
  uint32_t leader = kNowhere;
  for (int piece = 0; piece < merge.count && leader == kNowhere; ++piece)
    leader = load_from_grid(partials.note(merge.input(piece), lane));
  if (!merge.whole) store_for_grid(partials.note(merge.output(), lane), leader);

  for (int64_t column = lane; column < table.cols; column += partials.words) {
    Acc<T> best[1] = {};
    uint32_t at[1] = {kNowhere};
    if (merge.whole && leader != kNowhere) {
      best[0] = value_at<T>(table, entries, leader, column);
      at[0] = leader;
    }
#pragma unroll 1
    for (int piece = 0; piece < merge.count && leader != kNowhere; piece += kBatch) {
      uint32_t positions[kBatch];
      Acc<T> values[kBatch];
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        positions[u] = load_from_grid(partials.row(merge.input(lesser(piece + u, merge.count - 1))) + column);
      }
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        values[u] = value_at<T>(table, entries, positions[u] == kNowhere ? leader : positions[u], column);
      }
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        if (positions[u] == kNowhere || !beats(values[u], best[0], at[0], false)) continue;
        best[0] = values[u];
        at[0] = positions[u];
      }
    }
    if (merge.whole) {
      const int64_t element = merge.run.target * table.cols + column;
      out[element] = narrow<T>(best[0]);
      store_argmax(argmax, element, entries, at);
    } else {
      store_for_grid(partials.row(merge.output()) + column, at[0]);
    }
  }
}

template <class T>
EMBEDLAB_KERNEL void merge_max_kernel(Matrix table, Entries entries, const Run* runs, Level level,
                                      Cells cells, Partials<uint32_t> partials, T* out,
                                      MutableIndices argmax) {
  climb(runs, level, cells, partials, [&](const Merge& merge, int64_t lane) {
    compare_pieces(table, entries, merge, lane, partials, out, argmax);
  });
}

inline void pool_max(Host& host, const Matrix& table, const Entries& entries, const Bags& bags, void* out,
                     const MutableIndices& argmax) {
  if (table.cols == 0 || bags.count == 0) return validate(entries, bags);
  const BagWork work(host, entries, bags);
  const auto partials = Partials<uint32_t>::allocate(host, work.entries, work.longest, table.cols, true);
  with_vector(table.dtype, vector_bytes(table), [&](auto zero, auto n) {
    using T = decltype(zero);
    const Cells cells(work.workers(), table.cols / n);
    with_prefetched(entries.indices, [&](auto* index) {
      using Prefetched = std::remove_pointer_t<decltype(index)>;
      launch("pool_max", pool_max_kernel<T, decltype(n)::value, Prefetched>, grid_of(cells.count), table,
             entries, work, cells, partials, static_cast<T*>(out), argmax);
    });
  });
  with_dtype(table.dtype, [&](auto zero) {
    using T = decltype(zero);
    for_each_merge_launch(partials, work.entries, work.longest, [&](const Level& level, const Cells& cells) {
      launch("merge_max", merge_max_kernel<T>, grid_of(cells.count), table, entries, work.runs, level, cells,
             partials, static_cast<T*>(out), argmax);
    });
  });
}

}  // namespace embedlab::gpu
