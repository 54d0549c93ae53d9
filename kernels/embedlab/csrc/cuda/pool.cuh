// The forward of sum and mean bags. A thread sums one chunk for one vector of columns.
#pragma once

#include "cuda/bags.cuh"
#include "cuda/merge_sums.cuh"

namespace embedlab::gpu {

// Returns the number of terms. Without `Scaled` there are no weights, frequencies or clip factors.
template <bool Scaled, class Prefetched, class T, int N>
EMBEDLAB_DEVICE uint32_t sum_chunk(const T* column, int64_t row_stride, const Entries& entries,
                                   const BagChunk& chunk, Acc<T> (&sums)[N]) {
  constexpr int kCount = Scaled ? kBatch / 2 : kBatch;
  if (chunk.begin == chunk.end) return 0;
  RowLoader<T, N, kCount, Prefetched> loader(column, row_stride, entries, chunk);
  uint32_t terms = 0;
#pragma unroll 1
  for (uint32_t first = chunk.begin; first < chunk.end; first += kCount) {
    Vector<T, N> x[kCount];
    const uint32_t live = loader.load(first, x);
    terms += __popc(live);
    Acc<T> weights[kCount], factors[kCount];
    if constexpr (Scaled) {
      uint32_t positions[kCount];
#pragma unroll
      for (int u = 0; u < kCount; ++u) {
        positions[u] = lesser(first + u, chunk.end - 1);
        factors[u] = clip_of<T>(entries, positions[u]);
      }
      load_sample_weights<T>(entries, positions, weights);
      divide_by_frequencies(entries, positions, weights);
    }
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
#pragma unroll
      for (int k = 0; k < N; ++k) {
        const Acc<T> sum =
            Scaled ? fused(weights[u], clipped<T>(x[u][k], factors[u]), sums[k]) : sums[k] + x[u][k];
        sums[k] = live >> u & 1 ? sum : sums[k];
      }
    }
  }
  return terms;
}

template <class T, int N, class Prefetched>
EMBEDLAB_KERNEL void pool_kernel(Matrix table, Entries entries, BagWork work, Cells cells,
                                 Partials<Acc<T>> partials, T* out) {
  if (thread_number() >= cells.count) return;
  partials.tickets.clear(cells.count);
  const auto [worker, vector] = cells[thread_number()];
  BagChunk chunk;
  if (!work.find(worker, vector == 0, chunk)) return;

  const T* column = column_start<T, N>(table, vector);
  Acc<T> sums[N] = {};
  const uint32_t terms = entries.weights || entries.frequencies || entries.clip
                             ? sum_chunk<true, Prefetched>(column, table.row_stride, entries, chunk, sums)
                             : sum_chunk<false, Prefetched>(column, table.row_stride, entries, chunk, sums);
  if (chunk.whole) {
    if (work.bags.mean && terms > 0) divide_all(sums, Acc<T>(terms));
    Vector<T, N>::rounded(sums).store(out + chunk.bag * table.cols + vector * N);
  } else {
    store_array(partials.row(chunk.slot) + vector * N, sums);
    if (partials.notes && vector == 0) partials.notes[chunk.slot] = terms;
  }
}

inline void pool(Host& host, const Matrix& table, const Entries& entries, const Bags& bags, void* out) {
  if (table.cols == 0 || bags.count == 0) return validate(entries, bags);
  const BagWork work(host, entries, bags);
  with_vector(table.dtype, vector_bytes(table), [&](auto zero, auto n) {
    using T = decltype(zero);
    const auto partials = Partials<Acc<T>>::allocate(host, work.entries, work.longest, table.cols,
                                                     bags.mean && entries.padding >= 0);
    const Cells cells(work.workers(), table.cols / n);
    with_prefetched(entries.indices, [&](auto* index) {
      using Prefetched = std::remove_pointer_t<decltype(index)>;
      launch("pool", pool_kernel<T, decltype(n)::value, Prefetched>, grid_of(cells.count), table, entries,
             work, cells, partials, static_cast<T*>(out));
    });
    merge_sums<T>(work.runs, partials, work.entries, work.longest, {out, table.cols, nullptr, bags.mean});
  });
}

}  // namespace embedlab::gpu
